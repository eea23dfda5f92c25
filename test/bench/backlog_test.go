//go:build bench

package bench

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/test/bench/report"
)

// longest bounds the work that a contender must finish.
const longest = 20 * time.Minute

// backlog is the work that waits for a contender, and the probes of one more workspace.
type backlog struct{ work, probes []source }

func TestBacklog(t *testing.T) {
	onBoth(t, func(t *testing.T, l *lab) {
		w := l.newWorld()
		tenants := w.addTenants(*backlogSize/perWorkspace + 1)
		b := backlog{work: spread(workPrefix, *backlogSize, tenants[1:], mixed...), probes: spread(probePrefix, 10, tenants[:1], kube.ConfigMaps)}
		w.create(append(b.probes, b.work...))
		l.snapshot()
		for round := range *rounds {
			for _, who := range l.order(round, inBacklog...) {
				l.reset()
				r := w.install(who)
				l.settle()
				r.workOff(b)
			}
		}
	})
}

// workOff times a backlog from the start of the contender's process.
func (r *run) workOff(b backlog) {
	kcpBefore, clusterBefore := r.kcpCPU(), r.clusterCPU()
	r.begin()
	var profiling sync.WaitGroup
	profiling.Go(func() { r.keepProfile("profile", fmt.Sprintf("?seconds=%.0f", profile.Seconds())) })
	if !await(time.Minute, func() bool { return r.ledger.progress(b.work).share > 0 }) {
		r.t.Fatalf("%s does not start", r.who)
	}
	stopEditing := r.keepEditing(b.probes)
	p := r.requireSynced(b.work)
	edits := stopEditing()
	profiling.Wait()
	r.recordTail(backlogEdit, edits, longest)
	r.recordCost(b.work)
	r.record(backlogTime, r.who, p.last.Sub(r.began).Seconds(), report.Measured)
	r.record(lastWrite, r.who, r.ledger.lastWritten().Sub(r.began).Seconds(), report.Measured)
	r.record(kcpCPU, r.who, milliseconds(r.kcpCPU()-kcpBefore)/float64(len(b.work)), report.Measured)
	r.record(clusterCPU, r.who, milliseconds(r.clusterCPU()-clusterBefore)/float64(len(b.work)), report.Measured)
	r.verify(b.work)
	r.restart(b)
}

// recordCost includes the writes that follow the last necessary one.
func (r *run) recordCost(work []source) {
	r.awaitQuiet(time.Second)
	counts, objects := r.ledger.takeCounts(), map[string]float64{}
	for _, s := range work {
		objects[s.resource.Resource]++
	}
	costliest := 0.0
	for resource, n := range counts.writes {
		r.t.Logf("%-16s writes for each of %s: %.2f", r.who, resource, float64(n)/objects[resource.Resource])
		costliest = max(costliest, float64(n)/objects[resource.Resource])
	}
	r.t.Logf("%-16s other requests: %v", r.who, counts.others)
	total := float64(len(work))
	r.record(writes, r.who, sum(counts.writes)/total, report.Measured)
	r.record(kindWrites, r.who, costliest, report.Measured)
	r.record(reads, r.who, float64(counts.reads)/total, report.Measured)
	r.record(otherRequests, r.who, sum(counts.others)/(total/perWorkspace), report.Measured)
	if !r.who.isBare() {
		r.record(cpuPerObject, r.who, milliseconds(r.usage(r.syncer.Process()).CPU)/total, report.Measured)
	}
}

// restart ends a run.
func (r *run) restart(b backlog) {
	if r.who == ours {
		time.Sleep(2 * time.Second)
		r.record(idleWrites, ours, r.ledger.takeCounts().allWrites(), report.Measured)
	}
	if r.stop(); r.who != ours && r.who != stock {
		return
	}
	r.begin()
	defer r.stop()
	stopEditing := r.keepEditing(b.probes)
	time.Sleep(3 * time.Second)
	r.recordTail(restartEdit, stopEditing(), r.restartPatience())
	quality := report.AtLeast
	if r.who == ours {
		r.syncer.AwaitReady()
		r.settle()
		quality = report.Measured
	}
	r.record(restartWrites, r.who, r.ledger.takeCounts().allWrites(), quality)
}

// restartPatience watches the stock syncer, which writes every copy again, only long enough to settle the goal.
func (r *run) restartPatience() time.Duration {
	if r.who == ours {
		return longest
	}
	return max(5*time.Second, time.Duration(editFactor*results.Worst(r.subject(restartEdit, ours)))*time.Millisecond)
}
