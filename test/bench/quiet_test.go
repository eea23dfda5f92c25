//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/test/bench/report"
)

// pace keeps each contender's changes within the stock syncer's rate limit.
const pace = 150 * time.Millisecond

// TestQuiet has all contenders running at once, each in a world of its own, and gives them one change at a time.
func TestQuiet(t *testing.T) {
	onBoth(t, func(t *testing.T, l *lab) {
		runs, probes := map[contender]*run{}, map[contender][]source{}
		for _, who := range l.order(0, everyone...) {
			w := l.newWorld()
			probes[who] = spread(probePrefix, 40, w.addTenants(1), kube.ConfigMaps, kube.Services)
			w.create(probes[who])
			l.settle()
			runs[who] = w.start(who)
			runs[who].requireSynced(probes[who])
		}
		for round := range *rounds {
			l.settle()
			l.sampleChanges(round, runs, probes)
		}
		for round := range *rounds {
			for _, who := range l.order(round, ours, stock, unlimited) {
				runs[who].firstWorkload(round)
			}
		}
	})
}

func (r *run) requireSynced(sources []source) progress {
	p := r.ledger.awaitSynced(longest, sources)
	if !p.complete {
		r.t.Fatalf("%s has made only %.0f%% of its writes", r.who, 100*p.share)
	}
	return p
}

func (l *lab) sampleChanges(round int, runs map[contender]*run, probes map[contender][]source) {
	down, up := map[contender][]float64{}, map[contender][]float64{}
	for i := range *samples {
		next := time.After(pace)
		for _, who := range l.order(round+i, everyone...) {
			// The kinds alternate.
			pair := probes[who][2*i%len(probes[who]):]
			down[who], up[who] = append(down[who], runs[who].timeChange(pair[0])), append(up[who], runs[who].timeChange(pair[1]))
		}
		<-next
	}
	for _, who := range l.order(0, everyone...) {
		l.record(editMedian, who, report.Percentile(down[who], 50), report.Measured)
		l.record(editTail, who, report.Percentile(down[who], 99), report.Measured)
		l.record(statusMedian, who, report.Percentile(up[who], 50), report.Measured)
		l.record(statusTail, who, report.Percentile(up[who], 99), report.Measured)
	}
}

func (r *run) timeChange(probe source) float64 {
	e, err := r.edit(r.t.Context(), probe)
	r.must(err)
	delay, arrived := r.delay(e, time.Minute)
	if !arrived {
		r.t.Fatalf("%s never delivered a change of %s", r.who, probe.name)
	}
	// What follows a write, such as its echo, must not count against the next contender.
	time.Sleep(5 * time.Millisecond)
	return delay
}

// firstWorkload times a new workspace's first Deployment, from its creation until its copy exists.
func (r *run) firstWorkload(round int) {
	cluster, err := r.newTenant(r.t.Context())
	r.must(err)
	first := source{resource: kube.Deployments, cluster: cluster, name: fmt.Sprint(workPrefix, round)}
	began := time.Now()
	r.create([]source{first})
	r.requireSynced([]source{first})
	r.record(firstCopy, r.who, milliseconds(r.ledger.reachedAt(milestone{first.name, copied}).Sub(began)), report.Measured)
	r.settle()
}
