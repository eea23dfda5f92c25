//go:build bench

package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/test/bench/report"
	"github.com/syncer/syncer/test/framework/servers"
)

// TestMemory starts each contender on what ours has synced. Listing both sides
// at once is a syncer's peak, and the stock one would need an hour for three rounds of its own.
func TestMemory(t *testing.T) { onBoth(t, measureMemory) }

func measureMemory(_ *testing.T, l *lab) {
	w := l.newWorld()
	work := spread(workPrefix, *largeSize, w.addTenants(10), mixed...)
	w.create(work)
	l.addUnrelatedSecrets(*largeSize)
	done := l.step("sync")
	filler := w.start(ours)
	filler.requireSynced(work)
	filler.awaitQuiet(time.Second)
	l.settle()
	l.record(syncingMemory, ours, filler.peakMemory(), report.Measured)
	filler.keepProfile("heap", "")
	filler.stop()
	done()
	for round := range *rounds {
		for _, who := range l.order(round, ours, stock) {
			r := w.start(who)
			r.awaitListed()
			r.record(restartMemory, who, r.peakMemory(), report.Measured)
			r.t.Logf("%-16s writes in that restart: %.0f", who, r.ledger.takeCounts().allWrites())
			r.keepProfile("heap", "")
			r.stop()
		}
	}
}

// awaitListed waits until the contender has its watches open, and its memory has stopped growing.
func (r *run) awaitListed() {
	for peak, deadline := -1.0, time.Now().Add(longest); time.Now().Before(deadline); time.Sleep(2 * time.Second) {
		now := r.peakMemory()
		if r.watches() >= 2*float64(len(kinds)) && now < peak*1.02 {
			return
		}
		peak = now
	}
	r.t.Fatalf("%s never came to rest", r.who)
}

func (l *lab) addUnrelatedSecrets(count int) {
	defer l.step("unrelated Secrets")()
	l.each(count, func(ctx context.Context, i int) error {
		secret := source{resource: kube.Secrets, name: fmt.Sprint("unrelated-", i)}
		_, err := kube.Create[struct{}](ctx, l.cluster, secret.ref(), secret.manifest())
		return err
	})
}

// TestGrowth takes ten times the objects in ten times the workspaces. On current
// kcp, ConfigMaps and Secrets are synced without a write to kcp, so a round needs only a new cluster.
func TestGrowth(t *testing.T) {
	l := newLab(t, servers.Current)
	type size struct {
		objects               int
		time, memory, watches string
		world                 *world
		work                  []source
	}
	sizes := []*size{
		{objects: *largeSize / 10, time: smallTime, memory: smallMemory, watches: smallWatches},
		{objects: *largeSize, time: largeTime, memory: largeMemory, watches: largeWatches},
	}
	sizes = prepare(l, len(sizes), func(i int) *size {
		s := sizes[i]
		s.world = l.newWorld()
		s.work = spread(workPrefix, s.objects, s.world.addTenants(s.objects/perWorkspace), kube.ConfigMaps, kube.Secrets)
		s.world.create(s.work)
		return s
	})
	for round := range *rounds {
		for i := range sizes {
			s := sizes[(round+i)%len(sizes)]
			l.replaceCluster()
			r := s.world.install(ours)
			l.settle()
			r.begin()
			r.record(s.time, ours, r.requireSynced(s.work).last.Sub(r.began).Seconds(), report.Measured)
			r.record(s.memory, ours, r.peakMemory(), report.Measured)
			r.record(s.watches, ours, r.watches(), report.Measured)
			r.keepProfile("heap", "")
			r.verify(s.work)
			r.stop()
		}
	}
}
