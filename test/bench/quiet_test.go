//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/test/bench/report"
	"github.com/syncer/syncer/test/framework/proxy"
)

// pace keeps each contender's changes within the stock syncer's rate limit.
const pace = 150 * time.Millisecond

// probed is a run whose probes are synced.
type probed struct {
	*run
	probes []source
}

// TestQuiet has all contenders running at once, each in a world of its own, and gives them one change at a time.
func TestQuiet(t *testing.T) {
	onBoth(t, func(t *testing.T, l *lab) {
		contenders := l.order(0, everyone...)
		runs := prepare(l, len(contenders), func(i int) probed {
			w := l.newWorld()
			probes := spread(probePrefix, 40, w.addTenants(1), kube.ConfigMaps, kube.Services)
			w.create(probes)
			r := w.start(contenders[i])
			r.requireSynced(probes)
			return probed{r, probes}
		})
		byName := map[contender]probed{}
		for _, r := range runs {
			byName[r.who] = r
		}
		for round := range *rounds {
			l.settle()
			l.sampleChanges(round, byName)
		}
		// On current kcp there is nobody to compare with, and a syncer that is shown nothing places nothing.
		for round := 0; round < *rounds && l.env.IsV011(); round++ {
			for _, who := range l.order(round, ours, stock) {
				byName[who].firstWorkload(round)
			}
		}
		if _, measured := byName[ours]; measured && !l.env.IsV011() {
			l.countMirrorWrites()
		}
	})
}

func (l *lab) sampleChanges(round int, runs map[contender]probed) {
	down, up := map[contender][]float64{}, map[contender][]float64{}
	for i := range *samples {
		next := time.After(pace)
		for _, who := range l.order(round+i, everyone...) {
			// The kinds alternate.
			pair := runs[who].probes[2*i%len(runs[who].probes):]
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

// firstWorkload times a new workspace's first Deployment until its copy exists.
// kcp takes seconds to make and bind a workspace, so the contender is shown
// nothing until that is done, and the clock starts then.
func (r *run) firstWorkload(round int) {
	hold := r.syncer.Upstream.HoldWatches(proxy.Match{Virtual: true})
	cluster, err := r.newTenant(r.t.Context())
	r.must(err)
	first := source{resource: kube.Deployments, cluster: cluster, name: fmt.Sprint(workPrefix, round)}
	r.create([]source{first})
	r.settle()
	began := time.Now()
	hold.Release()
	r.requireSynced([]source{first})
	took := r.ledger.reachedAt(milestone{first.name, copied}).Sub(began)
	if took < 0 {
		r.t.Logf("%s listed the workspace while its watches were held, so this round is run again", r.who)
		r.firstWorkload(round + *rounds)
		return
	}
	r.record(firstCopy, r.who, milliseconds(took), report.Measured)
}
