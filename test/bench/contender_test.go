//go:build bench

package bench

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

type contender string

const (
	ours      contender = "ours"
	stock     contender = "stock"
	unlimited contender = "stock-unlimited"
	floor     contender = "floor"
	// sameWrites is the floor with the writes that a Service needs on current kcp.
	sameWrites contender = "same-writes"
)

var (
	everyone = []contender{ours, stock, unlimited, floor}
	// Only a backlog has sameWrites, which brings back no later status of a Service.
	inBacklog = append(slices.Clone(everyone), sameWrites)
)

func (c contender) isStock() bool { return c == stock || c == unlimited }

func (c contender) isBare() bool { return c == floor || c == sameWrites }

func chosenNames() (names []contender) {
	for _, name := range strings.Fields(strings.ReplaceAll(strings.ToLower(*only), ",", " ")) {
		names = append(names, contender(name))
	}
	return names
}

// order returns those of the contenders that take part here, backwards in every other round.
func (l *lab) order(round int, contenders ...contender) []contender {
	contenders = slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool {
		return c.isStock() && !l.env.IsV011() || c == sameWrites && l.env.IsV011() || *only != "" && !slices.Contains(chosenNames(), c)
	})
	if round%2 == 1 {
		slices.Reverse(contenders)
	}
	return contenders
}

// run is one contender at work in a world, behind proxies that keep its ledger.
type run struct {
	*world
	who contender
	// syncer is never started for the floor, which takes only its proxies and credentials.
	syncer *framework.Syncer
	ledger *ledger
	began  time.Time
	stop   func()
}

// install applies the contender's manifest to the cluster, and does not start it.
func (w *world) install(who contender) *run {
	target, options := w.ourTarget, framework.SyncerOptions{Stock: who.isStock(), Authority: w.authority}
	switch who {
	case ours:
		// Pods would be given the address of this run's proxy, and the next run would roll every Deployment.
		options.Flags = append(strings.Fields(*ourFlags), "--workload-server="+w.env.KCP.Admin.URL)
		if *profile > 0 {
			options.Flags = append(options.Flags, "--profiling")
		}
	case stock:
		target = w.stockTarget
	case unlimited:
		target, options.Flags = w.stockTarget, []string{"--qps=100000", "--burst=100000"}
	}
	target.Cluster = w.env.Cluster
	target.Cluster.Kubectl("apply", "-f", target.ManifestFile)
	r := &run{world: w, who: who, syncer: target.NewSyncer(options), ledger: newLedger()}
	observe := r.ledger.observe(upstream)
	r.syncer.Upstream.Add(proxy.Rule{Action: func(ctx context.Context, request proxy.Request, forward func() *http.Response) *http.Response {
		return proxy.Delay(*distance)(ctx, request, func() *http.Response { return observe(ctx, request, forward) })
	}})
	r.syncer.Downstream.Add(proxy.Rule{Action: r.ledger.observe(downstream)})
	return r
}

func (w *world) start(who contender) *run {
	r := w.install(who)
	r.begin()
	return r
}

func (r *run) begin() {
	r.began = time.Now()
	switch r.who {
	case floor, sameWrites:
		r.stop = r.startFloor()
	case ours:
		r.syncer.Start()
		r.stop = r.syncer.Stop
	default:
		r.syncer.Start()
		r.stop = r.syncer.Kill // When asked to stop, it deletes its imports.
	}
}

func (r *run) requireSynced(sources []source) progress {
	for deadline := time.Now().Add(longest); ; time.Sleep(200 * time.Millisecond) {
		p := r.ledger.progress(sources)
		if p.complete {
			return p
		}
		if r.t.Failed() || time.Now().After(deadline) {
			r.t.Fatalf("%s has made only %.0f%% of its writes", r.who, 100*p.share)
		}
	}
}

func (r *run) awaitQuiet(period time.Duration) {
	if !await(longest, func() bool { return time.Since(r.ledger.lastWritten()) >= period }) {
		r.t.Fatalf("%s never stops writing", r.who)
	}
}

func (r *run) peakMemory() float64 {
	return float64(r.usage(r.syncer.Process()).PeakMemory) / (1 << 20)
}

func (r *run) watches() float64 {
	return float64(len(r.syncer.Upstream.OpenWatches(proxy.Match{})) + len(r.syncer.Downstream.OpenWatches(proxy.Match{})))
}

// keepProfile saves one of our syncer's pprof profiles, if they were asked for.
func (r *run) keepProfile(name, query string) {
	if r.who != ours || *profile == 0 {
		return
	}
	var data string
	var err error
	if !await(10*time.Second, func() bool {
		data, err = r.syncer.Get("/debug/pprof/" + name + query)
		return err == nil
	}) {
		r.t.Errorf("no %s profile: %v", name, err)
		return
	}
	file := filepath.Join(r.env.Dir, r.env.Unique(name)+".pprof")
	if err := os.WriteFile(file, []byte(data), 0o600); err != nil {
		r.t.Error(err)
	}
	r.t.Log("Profile:", file)
}
