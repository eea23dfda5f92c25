package sweep

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/metrics"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

const (
	guardIssue  = "the deletion guard"
	ledgerIssue = "the deletion budget"
	guardTick   = 500 * time.Millisecond
	// maxDoubt bounds the wait for other copies to be judged: a withdrawn claim or API can leave them in doubt for ever.
	maxDoubt = 5 * time.Minute
)

var (
	errHeld       = errors.New("the deletion guard holds it")
	ledgerBackoff = retry.Backoff{First: time.Second, Max: retry.MaxDelay}
)

// suspectID changes when a suspicion must start afresh.
type suspectID struct {
	// uid is the copy's own.
	uid types.UID
	// sawDeletion is true once a watch has seen the source go, which may make it an ordinary deletion.
	sawDeletion bool
}

// suspect is a copy whose source a live read did not find.
type suspect struct {
	suspectID
	since time.Time
	// approved is the operator's word.
	approved bool
	// unlisted is true when only kcp's list of shards speaks against it. No budget covers that.
	unlisted bool
	held     bool
	// dueAt is when it first asked to be admitted.
	dueAt time.Time
}

type guardConfig struct {
	budget Budget
	ledger *ledger
	board  *health.Board
	target func() *workload.SyncTarget
	// copies counts all copies, and doubtful those of each workspace that are not known to have a source, suspects included.
	copies   func() int
	doubtful func() map[string]int
	// accounted reports whether the caches are complete, and give each copy of a workspace its source.
	accounted func(workspace string) bool
	requeue   func(kube.Key)
}

// guard stops the sweep of a workspace, or of all, when too much has vanished at once, as after kcp was
// restored from an old backup. It stays stopped until the operator approves or
// every source is back: were it to go by the count alone, restoring some of
// the sources would have it delete the copies of the rest.
type guard struct {
	guardConfig

	// deciding serializes decisions, which use the ledger. It guards these fields too.
	deciding sync.Mutex
	// stops runs ahead of the ledger's while that cannot be written.
	stops    stops
	failure  error
	failures int
	retryAt  time.Time

	mu       sync.Mutex
	suspects map[kube.Key]*suspect
}

func newGuard(config guardConfig) *guard {
	config.board.Set(guardIssue, health.Issue{Condition: workload.ConditionDeletionsAllowed, Pending: true})
	return &guard{guardConfig: config, stops: stops{}, suspects: map[kube.Key]*suspect{}}
}

func (g *guard) suspect(key kube.Key, id suspectID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.suspects[key] = &suspect{suspectID: id, since: time.Now()}
}

// setUnlisted records what the latest live reads have found about a suspect.
func (g *guard) setUnlisted(key kube.Key, unlisted bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.suspects[key].unlisted = unlisted
}

func (g *guard) suspectedSince(key kube.Key, id suspectID) (time.Time, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s := g.suspects[key]; s != nil && s.suspectID == id {
		return s.since, true
	}
	return time.Time{}, false
}

func (g *guard) clear(key kube.Key) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.suspects, key)
}

func (g *guard) holds(key kube.Key) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.suspects[key] != nil && g.suspects[key].held
}

// allowed reports whether a suspect may go whatever the budget. It must be called with both locks held.
func (g *guard) allowed(s *suspect) bool { return s.approved || g.ledger.has(s.uid) }

// blame takes how many copies of each workspace wait. It must be called with both locks held.
func (g *guard) blame(waiting map[string]int) (workspace string, stop bool) {
	losses, total := g.ledger.spent(), g.copies()
	for _, s := range g.suspects {
		if g.allowed(s) {
			total-- // It may go before it is cleared here.
		}
	}
	for name, count := range waiting {
		losses[name] = loss{waiting: count, spent: losses[name].spent}
	}
	// A loss that others did not follow was that workspace's own.
	for name, since := range g.stops {
		if time.Since(since) > maxDoubt {
			total -= losses[name].waiting
			delete(losses, name)
		}
	}
	return g.budget.blame(losses, total)
}

// stopIfOverBudget must be called with both locks held.
func (g *guard) stopIfOverBudget() {
	waiting := map[string]int{}
	for key, s := range g.suspects {
		if g.allowed(s) {
			continue
		}
		if waiting[key.Cluster]++; s.unlisted {
			g.stops.add(key.Cluster)
		}
	}
	if workspace, stop := g.blame(waiting); stop {
		g.stops.add(workspace)
	}
}

// mayGoOverBudget reports whether a workspace would be stopped if every doubtful copy became a
// suspect. kcp's APIs come back one by one, so the first suspects of a large loss can look like a small one.
func (g *guard) mayGoOverBudget(workspace string) bool {
	doubtful := g.doubtful()
	g.mu.Lock()
	defer g.mu.Unlock()
	for key, s := range g.suspects {
		if g.allowed(s) && doubtful[key.Cluster] > 0 {
			doubtful[key.Cluster]--
		}
	}
	blamed, stop := g.blame(doubtful)
	return stop && (blamed == workspace || blamed == everyWorkspace)
}

// useLedger has one request stand in for every suspect while the ledger is failing.
func (g *guard) useLedger(ctx context.Context, use func(context.Context) error) error {
	if time.Now().Before(g.retryAt) {
		return g.failure
	}
	if g.failure = use(ctx); g.failure == nil {
		g.failures = 0
		g.board.Resolve(ledgerIssue)
		return nil
	}
	g.failures++
	g.retryAt = time.Now().Add(ledgerBackoff.Delay(g.failures, g.failure))
	if class := retry.Classify(g.failure); ctx.Err() == nil {
		g.board.Set(ledgerIssue, health.Issue{
			Condition: workload.ConditionSyncing, Reason: string(class), Topic: retry.Topic(g.ledger.client.URL, class),
			Message: fmt.Sprintf("cannot %v. Until that works, copies whose sources vanished stay", g.failure),
		})
	}
	return g.failure
}

func (g *guard) load(ctx context.Context) error {
	if g.ledger.loaded {
		return nil
	}
	err := g.useLedger(ctx, g.ledger.load)
	g.stops = maps.Clone(g.ledger.stops)
	return err
}

// admit charges a suspect's deletion to the budget before it happens, or returns errHeld or a retry.Later.
func (g *guard) admit(ctx context.Context, key kube.Key) error {
	g.deciding.Lock()
	defer g.deciding.Unlock()
	if err := g.load(ctx); err != nil {
		return err
	}
	g.mu.Lock()
	s := g.suspects[key]
	allowed := g.allowed(s)
	if !allowed {
		g.stopIfOverBudget()
	}
	s.held = !allowed && g.stops.cover(key.Cluster)
	if s.dueAt.IsZero() {
		s.dueAt = time.Now()
	}
	g.mu.Unlock()
	switch {
	case allowed:
		return nil
	case g.stops.cover(key.Cluster):
		return errHeld
	case time.Since(s.dueAt) < maxDoubt && g.mayGoOverBudget(key.Cluster):
		return retry.Later(recheck)
	}
	return g.useLedger(ctx, func(ctx context.Context) error { return g.ledger.charge(ctx, s.uid, key.Cluster) })
}

// run publishes what is held, and acts on approvals.
func (g *guard) run(ctx context.Context) {
	defer g.board.Drop(guardIssue)
	defer g.board.Drop(ledgerIssue)
	defer metrics.HeldDeletions.Set(0)
	for lastHeld := time.Now(); retry.Sleep(ctx, guardTick); {
		held, stopped := g.review(ctx)
		metrics.HeldDeletions.Set(float64(len(held)))
		switch {
		case len(held) > 0:
			lastHeld = time.Now()
			g.board.Set(guardIssue, g.issue(held))
		case !stopped || time.Since(lastHeld) > retry.MaxDelay:
			// Before that, the suspects of a restart may not have been found again.
			g.board.Resolve(guardIssue)
		}
	}
}

// review returns the copies that wait for approval, by their UIDs.
func (g *guard) review(ctx context.Context) (held map[kube.Key]types.UID, stopped bool) {
	g.deciding.Lock()
	defer g.deciding.Unlock()
	if g.load(ctx) != nil {
		return nil, true
	}
	held = g.decide()
	holding := stops{}
	for key := range held {
		holding.add(key.Cluster)
		holding.add(everyWorkspace)
	}
	maps.DeleteFunc(g.stops, func(name string, _ time.Time) bool { return holding[name].IsZero() && g.accounted(name) })
	if !maps.Equal(g.stops, g.ledger.stops) {
		// A failure is on the board, and the next review tries again.
		_ = g.useLedger(ctx, func(ctx context.Context) error { return g.ledger.setStops(ctx, g.stops) })
	} else if g.failure != nil && time.Since(g.retryAt) > retry.MaxDelay {
		g.board.Drop(ledgerIssue) // Nothing needs it any longer.
	}
	return held, len(g.stops) > 0
}

func (g *guard) decide() map[kube.Key]types.UID {
	target := g.target()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopIfOverBudget()
	waiting := map[kube.Key]types.UID{}
	for key, s := range g.suspects {
		if !g.allowed(s) && g.stops.cover(key.Cluster) {
			waiting[key] = s.uid
		}
	}
	if len(waiting) == 0 || !approves(target, waiting) {
		return waiting
	}
	clear(g.stops)
	for key := range waiting {
		g.suspects[key].approved, g.suspects[key].held = true, false
		g.requeue(key)
	}
	return nil
}
