//go:build bench

package bench

import (
	"context"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/test/bench/report"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/pki"
	"github.com/syncer/syncer/test/framework/process"
	"github.com/syncer/syncer/test/framework/servers"
)

// lab is a kcp and a cluster that nothing else uses.
type lab struct {
	t   *testing.T
	env *framework.Env
	// kcp and cluster are the admins, who play the tenants and pass no proxy.
	kcp, cluster kube.Client
	// authority signs every contender's proxies. Pods are told to trust it, so a new one would mean writes.
	authority *pki.Authority
	// pristine is true while kcp has just been started on the snapshot.
	pristine bool
}

func newLab(t *testing.T, generation servers.Generation) *lab {
	var flags []string
	if generation == servers.V011 {
		// A backlog builds up while no syncer runs, and the floor sends no heartbeats.
		flags = append(flags, "--sync-target-heartbeat-threshold=24h")
	}
	authority, err := pki.NewAuthority()
	framework.Must(t, err)
	l := &lab{t: t, env: framework.NewPrivateEnv(t, generation, flags...), authority: authority}
	l.kcp, l.cluster = l.connect(l.env.Root().Kubeconfig), l.connect(l.env.Cluster.Kubeconfig)
	return l
}

func (l *lab) must(err error) {
	l.t.Helper()
	framework.Must(l.t, err)
}

func (l *lab) connect(kubeconfig string) kube.Client {
	client, err := kube.Connect(kube.ConnectionConfig{Kubeconfig: kubeconfig, UserAgent: "bench"})
	l.must(err)
	return client
}

func (l *lab) record(measure string, who contender, value float64, quality report.Quality) {
	l.t.Logf("%-16s %s: %.2f %s", who, measure, value, quality)
	results.Add(l.subject(measure, who), value, quality)
}

func (l *lab) subject(measure string, who contender) report.Subject {
	return report.Subject{KCP: string(l.env.KCP.Generation), Measure: measure, Contender: string(who)}
}

// step logs how long a part of the set-up took, since that is most of a run.
func (l *lab) step(what string) (done func()) {
	began := time.Now()
	return func() { l.t.Logf("(%s: %.1f s)", what, time.Since(began).Seconds()) }
}

const snapshotName = "prepared"

func (l *lab) snapshot() {
	defer l.step("snapshot")()
	l.settle()
	l.must(l.env.KCP.Snapshot(l.t.Context(), snapshotName))
	l.pristine = true
}

// reset gives the next contender the prepared workspaces, which nobody has synced, and an empty cluster.
func (l *lab) reset() {
	defer l.step("reset")()
	if l.pristine {
		l.pristine = false
		l.replaceCluster()
		return
	}
	restored := make(chan error, 1)
	go func() { restored <- l.env.KCP.Restore(l.t.Context(), snapshotName) }()
	l.replaceCluster()
	l.must(<-restored)
}

func (l *lab) replaceCluster() {
	l.env.Cluster.Server.Close()
	l.env.Cluster = l.env.NewPrivateCluster()
	l.cluster = l.connect(l.env.Cluster.Kubeconfig)
}

// settle waits until the servers have finished what the set-up gave them to do.
func (l *lab) settle() {
	const window, idleShare = 500 * time.Millisecond, 0.15
	for deadline := time.Now().Add(10 * time.Minute); time.Now().Before(deadline); {
		before := l.kcpCPU() + l.clusterCPU()
		if time.Sleep(window); float64(l.kcpCPU()+l.clusterCPU()-before) < idleShare*float64(window) {
			return
		}
	}
	l.t.Fatal("the servers never came to rest")
}

func (l *lab) kcpCPU() time.Duration { return l.usage(l.env.KCP.Shards[0].Process()).CPU }

func (l *lab) clusterCPU() time.Duration {
	return l.usage(l.env.Cluster.Server.APIServer.Process()).CPU
}

func (l *lab) usage(p *process.Process) process.Usage {
	usage, err := p.Usage()
	l.must(err)
	return usage
}

// each calls do for 0 to count-1, some at a time.
func (l *lab) each(count int, do func(context.Context, int) error) {
	l.t.Helper()
	group, ctx := errgroup.WithContext(l.t.Context())
	group.SetLimit(16)
	for i := range count {
		group.Go(func() error { return do(ctx, i) })
	}
	l.must(group.Wait())
}

// prepare makes several things at once. Much of a world's set-up is waiting.
func prepare[T any](l *lab, count int, one func(int) T) []T {
	made := make([]T, count)
	var wg sync.WaitGroup
	for i := range count {
		wg.Go(func() { made[i] = one(i) })
	}
	if wg.Wait(); l.t.Failed() {
		l.t.FailNow()
	}
	return made
}

// await reports whether done came true within the limit.
func await(limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
