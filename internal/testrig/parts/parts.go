// Package parts starts the real controllers in a testrig.Rig, with the syncer's default waits.
package parts

import (
	"context"
	"time"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/pkg/syncer/spec"
	"github.com/syncer/syncer/pkg/syncer/sweep"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// The waits of Sweep.
const (
	Grace      = time.Minute
	CleanDelay = 30 * time.Second
)

// Spec syncs down, and records its verdicts in problems.
func Spec(problems *health.Objects) testrig.Part {
	return func(r *testrig.Rig) func(context.Context) {
		return spec.New(spec.Config{
			Sources: r.Sources, Upstream: r.Upstream, Cluster: r.Copies, Problems: problems, Workers: 4,
			Settings: translate.Settings{Target: r.ID, TargetKey: r.ID.Key(), ServerHost: "kcp.test", ServerPort: "443"},
			Isolated: func(kube.Key) error { return nil },
		}).Run
	}
}

// Sweep sweeps, with a budget of that many copies.
func Sweep(budget int) testrig.Part {
	return func(r *testrig.Rig) func(context.Context) {
		return sweep.New(sweep.Config{
			Sources: r.Sources, Upstream: r.Upstream, Cluster: r.Copies, Target: r.Monitor, Board: r.Board,
			Client: r.ClusterClient(), Namespace: testrig.OwnNamespace,
			Budget: sweep.Budget{Count: budget, Percent: 100}, Grace: Grace, NamespaceDelay: CleanDelay,
		}).Run
	}
}
