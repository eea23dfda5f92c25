// Package census sums up the caches for the operator: how many objects are in
// each state, which cannot be synced, and how far a detach has come.
package census

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/syncer/syncer/internal/fate"
	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/internal/metrics"
	"github.com/syncer/syncer/internal/scan"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/target"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const (
	interval  = 2 * time.Second
	maxListed = 20
)

// Config describes a Census.
type Config struct {
	Sources  *upstream.Sources
	Upstream upstream.Upstream
	Cluster  *downstream.Cluster
	Target   *target.Monitor
	Board    *health.Board
	// Problems are about applying a source, and Refused about writing its status.
	Problems, Refused *health.Objects
}

// Census counts.
type Census struct {
	config    Config
	judge     fate.Judge
	finalizer string
	issues    *health.Group
}

// tally counts the sources that are, or were, placed here.
type tally struct {
	synced, failed, pending int
	// leaving are the sources that wait for our finalizer, out of all that hold it.
	leaving, finalized int
}

// New returns a census whose conditions are unknown until it has run.
func New(config Config) *Census {
	id := config.Target.Current().Identity()
	c := &Census{
		config: config, finalizer: id.Finalizer(), issues: config.Board.Group("census"),
		judge: fate.Judge{Sources: config.Sources, KCP: generation.Of(config.Upstream), Cluster: config.Cluster, TargetKey: id.Key()},
	}
	c.issues.Replace(map[string]health.Issue{
		"objects": {Condition: workload.ConditionObjectsSynced, Pending: true},
		"detach":  {Condition: workload.ConditionDetached, Pending: true},
	})
	return c
}

// Run counts until ctx ends.
func (c *Census) Run(ctx context.Context) {
	defer c.issues.Drop()
	defer metrics.Objects.Reset()
	defer metrics.FinalizersWaiting.Set(0)
	started := time.Now()
	scan.Every(ctx, interval, func() int { return c.report(time.Since(started) < retry.MaxDelay) })
}

// report returns the number of sources. Early on, ObjectsSynced stays unknown until each has been judged.
func (c *Census) report(early bool) int {
	settled := c.judge.CachesComplete() // Asked first, or a cache that loads meanwhile would vouch for a count that lacks it.
	sources := c.config.Sources.All("", "")
	t := c.count(sources)
	for state, n := range map[string]int{"synced": t.synced, "failed": t.failed, "pending": t.pending, "leaving": t.leaving} {
		metrics.Objects.WithLabelValues(state).Set(float64(n))
	}
	metrics.FinalizersWaiting.Set(float64(t.leaving))
	issues := map[string]health.Issue{}
	if issue, ok := c.objectsIssue(early && (t.pending > 0 || !settled)); ok {
		issues["objects"] = issue
	}
	if issue, ok := c.detachIssue(t, settled); ok {
		issues["detach"] = issue
	}
	c.annotationIssues(issues)
	c.issues.Replace(issues)
	return len(sources)
}

func (c *Census) count(sources []upstream.Source) (t tally) {
	for _, source := range sources {
		state, finalized := c.config.Upstream.State(source), source.HasFinalizer(c.finalizer)
		if finalized {
			t.finalized++
		}
		switch verdict := c.config.Problems.Get(source.Key); {
		case state == upstream.Active && verdict == nil:
			t.pending++
		case state == upstream.Active && verdict.Reason == "":
			t.synced++
		case state == upstream.Active:
			t.failed++
		case finalized && (state == upstream.Deleting || state == upstream.Removed):
			t.leaving++
		}
	}
	return t
}

// objectsIssue is the only place where kinds without conditions show their errors on kcp v0.11.
func (c *Census) objectsIssue(starting bool) (health.Issue, bool) {
	byWorkspace := map[string][]string{}
	for _, verdicts := range []*health.Objects{c.config.Problems, c.config.Refused} {
		for key, problem := range verdicts.Problems() {
			byWorkspace[key.Cluster] = append(byWorkspace[key.Cluster], key.String()+": "+problem.Message)
		}
	}
	lines := inTurn(byWorkspace)
	if starting || len(lines) == 0 {
		return health.Issue{Condition: workload.ConditionObjectsSynced, Pending: true}, starting
	}
	summary := fmt.Sprintf("%d objects cannot be synced", len(lines))
	if len(lines) == 1 {
		summary = "1 object cannot be synced"
	}
	return health.Issue{
		Condition: workload.ConditionObjectsSynced, Reason: "ObjectsFailing", Routine: true,
		Message: summary, Full: summary + ":\n" + strings.Join(lines[:min(len(lines), maxListed)], "\n"),
	}, true
}

// inTurn takes a line from each workspace in turn, so that none crowds the others out of a list.
func inTurn(byWorkspace map[string][]string) (lines []string) {
	names := slices.Sorted(maps.Keys(byWorkspace))
	for _, name := range names {
		slices.Sort(byWorkspace[name])
	}
	for round := 0; len(names) > 0; round++ {
		for _, name := range names {
			lines = append(lines, byWorkspace[name][round])
		}
		names = slices.DeleteFunc(names, func(name string) bool { return len(byWorkspace[name]) == round+1 })
	}
	return lines
}

// detachIssue stands whenever the condition must not be true, so also before a detach begins.
func (c *Census) detachIssue(t tally, settled bool) (health.Issue, bool) {
	issue := health.Issue{Condition: workload.ConditionDetached, Reason: "Detaching", Routine: true}
	mode := c.judge.KCP.Detach()
	copies := 0
	if mode == lifecycle.DetachRemove {
		copies = c.removable()
	}
	switch {
	case !mode.Begun():
		issue.Pending = true
	case !settled:
		issue.Message = "waiting until every watch works, to be sure that nothing is left"
	case t.finalized > 0 || copies > 0:
		issue.Message = fmt.Sprintf("%d finalizers to release, %d copies and namespaces to remove", t.finalized, copies)
	default:
		return issue, false
	}
	return issue, true
}

// removable counts the copies and namespaces that a detach has yet to delete.
func (c *Census) removable() (count int) {
	cluster := c.config.Cluster
	keys := cluster.NamespaceKeys()
	for _, resource := range cluster.Resources() {
		keys = slices.AppendSeq(keys, maps.Keys(cluster.Copies(resource, "")))
	}
	for _, key := range keys {
		v := c.judge.Look(key)
		going := key.Resource == kube.Namespaces && v.Facts.Copy == lifecycle.Terminating
		if v.Action != lifecycle.Keep && v.Action != lifecycle.Release && !going {
			count++
		}
	}
	return count
}
