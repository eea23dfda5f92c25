//go:build bench

package bench

import (
	"testing"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/test/bench/report"
	"github.com/syncer/syncer/test/framework/proxy"
	"github.com/syncer/syncer/test/framework/servers"
)

const (
	outageSize = 200
	stagger    = 4 * time.Second
)

// outage is one round of one contender whose writes of Services get a route 404 from kcp.
type outage struct {
	*run
	work  []source
	fault *proxy.Fault
	// ended receives the time at which the fault was lifted.
	ended chan time.Time
}

// TestOutage gives every round a world of its own. The rounds overlap, since
// each is mostly a wait, and begin apart. Recoveries can overlap too,
// which does not slow the stock syncer: its own rate limit does.
func TestOutage(t *testing.T) {
	l := newLab(t, servers.V011)
	var turns []contender
	for round := range *rounds {
		turns = append(turns, l.order(round, ours, stock)...)
	}
	outages := prepare(l, len(turns), func(i int) *outage {
		w := l.newWorld()
		o := &outage{work: spread(workPrefix, outageSize, w.addTenants(1), kube.Services), ended: make(chan time.Time, 1)}
		w.create(o.work)
		o.run = w.install(turns[i])
		o.fault = o.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Virtual: true, Resource: "services", Writes: true}, Action: proxy.RouteNotFound()})
		return o
	})
	l.settle()
	for _, o := range outages {
		o.begin()
		go o.endInTime()
		time.Sleep(stagger)
	}
	for _, o := range outages {
		o.finish()
	}
}

func (o *outage) endInTime() {
	await(time.Minute, func() bool { return o.fault.Hits() > 0 })
	time.Sleep(*outageTime)
	o.fault.Remove()
	o.ended <- time.Now()
}

// finish counts what the outage caused: the refused writes, and every discovery or list that followed the first.
func (o *outage) finish() {
	ended := <-o.ended
	p := o.requireSynced(o.work)
	o.verify(o.work)
	o.stop()
	refused := o.syncer.Upstream.Requests(proxy.Match{Status: 404, Resource: "services", Writes: true})
	if len(refused) == 0 {
		o.t.Fatalf("%s never met the outage", o.who)
	}
	requests := o.syncer.Upstream.Requests(proxy.Match{Virtual: true, Since: refused[0].Time, Where: func(r proxy.Request) bool {
		return r.Time.Before(ended) && r.Verb != "watch" && (r.Resource == "services" || r.Discovery)
	}})
	o.record(outageRequests, o.who, float64(len(requests)), report.Measured)
	o.record(outageRecovery, o.who, p.last.Sub(ended).Seconds(), report.Measured)
}
