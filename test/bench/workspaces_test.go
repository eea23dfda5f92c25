//go:build bench

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/test/bench/report"
	"github.com/syncer/syncer/test/framework/process"
	"github.com/syncer/syncer/test/framework/proxy"
	"github.com/syncer/syncer/test/framework/servers"
)

const (
	// scaleObjects are in each workspace.
	scaleObjects = 10
	// editDelay lets a syncer begin to list, so that the edit which follows meets it at its busiest.
	editDelay = 200 * time.Millisecond
	// standbyTime lets a leader finish its start, and a second replica begin to wait for the lease.
	standbyTime = 10 * time.Second
)

// scaleFigures are those of one syncer with some number of workspaces.
type scaleFigures struct {
	sync               time.Duration
	syncing, restarted process.Usage
	// idle is in requests a minute. others are the first sync's for each workspace, and only a real kcp's are counted.
	idle, others float64
	// These run from the start of the process, or the old leader's end, until an edit has arrived.
	afterRestart, afterHandover time.Duration
}

// TestWorkspaces takes some workspaces, and then ten times as many. It has one round, since that is long.
func TestWorkspaces(t *testing.T) {
	t.Run(simulated, func(t *testing.T) {
		for _, count := range []int{*workspaceCount, 10 * *workspaceCount} {
			t.Run(fmt.Sprint(count), func(t *testing.T) { measureSimulated(t, count).record(t, simulated, count) })
		}
	})
	t.Run("current", func(t *testing.T) {
		w := newLab(t, servers.Current).newWorld()
		var work []source
		for _, count := range []int{*workspaceCount / 10, *workspaceCount} {
			work = append(work, w.fillTenants(count-len(work)/scaleObjects, len(work))...)
			w.replaceCluster()
			w.measureAll(work).record(t, string(servers.Current), count)
			t.Logf("kcp has peaked at %d MiB", w.usage(w.env.KCP.Shards[0].Process()).PeakMemory>>20)
		}
	})
}

func (f scaleFigures) record(t *testing.T, kcp string, workspaces int) {
	const othersForEach = "other requests for each"
	for _, figure := range []struct {
		measure string
		value   float64
	}{
		{"first sync, s", f.sync.Seconds()}, {"CPU for that, s", f.syncing.CPU.Seconds()},
		{"peak memory in that, MiB", float64(f.syncing.PeakMemory >> 20)}, {"peak memory in a restart, MiB", float64(f.restarted.PeakMemory >> 20)},
		{"idle requests a minute", f.idle}, {othersForEach, f.others},
		{"an edit after a restart, s", f.afterRestart.Seconds()}, {"an edit after a change of leader, s", f.afterHandover.Seconds()},
	} {
		if kcp == simulated && figure.measure == othersForEach {
			continue
		}
		measure := fmt.Sprintf("%d workspaces: %s", workspaces, figure.measure)
		t.Logf("%s: %.1f", measure, figure.value)
		results.Add(report.Subject{KCP: kcp, Measure: measure, Contender: string(ours)}, figure.value, report.Measured)
	}
}

// idleRate first waits until what followed the last copy is over.
func idleRate(requests func() int) float64 {
	const window = 30 * time.Second
	time.Sleep(window / 3)
	before := requests()
	time.Sleep(window)
	return float64(requests()-before) / window.Minutes()
}

// fillTenants adds workspaces, each with a Deployment, a Service, and ConfigMaps and Secrets for the rest.
func (w *world) fillTenants(count, firstNumber int) []source {
	resources := append(slices.Repeat(kinds[:2], (scaleObjects-2)/2), kube.Services, kube.Deployments)
	work := spread(workPrefix, count*scaleObjects, w.addTenants(count), resources...)
	for i := range work {
		work[i].name = fmt.Sprint(workPrefix, firstNumber+i)
	}
	w.create(work)
	return work
}

func (w *world) measureAll(work []source) (figures scaleFigures) {
	r := w.install(ours)
	w.settle()
	r.begin()
	figures.sync, figures.syncing = r.requireSynced(work).last.Sub(r.began), w.usage(r.syncer.Process())
	r.awaitQuiet(2 * time.Second)
	figures.others = sum(r.ledger.takeCounts().others) / float64(len(work)/scaleObjects)
	figures.idle = idleRate(func() int {
		unwatched := proxy.Match{Where: func(request proxy.Request) bool { return request.Verb != "watch" }}
		return len(r.syncer.Upstream.Requests(unwatched)) + len(r.syncer.Downstream.Requests(unwatched))
	})
	timeEdit := func(r *run) time.Duration {
		time.Sleep(editDelay)
		return editDelay + time.Duration(r.timeChange(work[0]))*time.Millisecond
	}
	r.syncer.Restart()
	figures.afterRestart = timeEdit(r)
	standby := w.start(ours)
	defer standby.stop()
	time.Sleep(standbyTime)
	figures.restarted = w.usage(r.syncer.Process())
	r.stop()
	figures.afterHandover = timeEdit(standby)
	return figures
}
