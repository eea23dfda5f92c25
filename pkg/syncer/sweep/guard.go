package sweep

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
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
	guardIssue = "the deletion guard"
	guardTick  = 500 * time.Millisecond
	// maxListed keeps the SyncTarget, which every heartbeat rewrites, small.
	maxListed = 500
)

var errHeld = errors.New("the deletion guard holds it")

// Budget is how many copies may be deleted in an hour because their sources
// vanished. Passing either limit stops them all.
type Budget struct {
	Count int
	// Percent is of all copies.
	Percent int
}

// exceeded takes the copies waiting, those deleted this hour, and all that exist.
func (b Budget) exceeded(waiting, spent, total int) bool {
	return waiting > 0 && (waiting+spent > b.Count || (waiting+spent)*100 > b.Percent*(total+spent))
}

// suspect is a copy whose source a live read did not find.
type suspect struct {
	uid   types.UID
	since time.Time
	// approved is set by the operator, or once the copy is charged to the budget.
	approved bool
	held     bool
}

// guard stops the sweep when too much has vanished at once, as after kcp was
// restored from an old backup. It counts every suspect before the first is
// deleted, so a restart leads to the same decision.
type guard struct {
	config  Config
	requeue func(kube.Key)
	ledger  *ledger
	// charging serializes admit, which writes the ledger.
	charging sync.Mutex

	mu       sync.Mutex
	suspects map[kube.Key]*suspect
}

func newGuard(config Config, requeue func(kube.Key)) *guard {
	id := config.Target.Current().Identity()
	config.Board.Set(guardIssue, health.Issue{Condition: workload.ConditionDeletionsAllowed, Pending: true})
	return &guard{config: config, requeue: requeue, suspects: map[kube.Key]*suspect{}, ledger: newLedger(config.Client, config.Namespace, id)}
}

func (g *guard) suspect(key kube.Key, uid types.UID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.suspects[key] = &suspect{uid: uid, since: time.Now()}
}

func (g *guard) suspectedSince(key kube.Key, uid types.UID) (time.Time, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s := g.suspects[key]; s != nil && s.uid == uid {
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

// tripped must be called with the lock held.
func (g *guard) tripped() bool {
	waiting, charged := 0, 0
	for _, s := range g.suspects {
		if s.approved {
			charged++
		} else {
			waiting++
		}
	}
	return g.config.Budget.exceeded(waiting, g.ledger.spent(), g.config.Cluster.Len()-charged)
}

// admit charges a deletion to the budget before it happens, or returns errHeld.
func (g *guard) admit(ctx context.Context, key kube.Key) error {
	g.charging.Lock()
	defer g.charging.Unlock()
	if err := g.ledger.load(ctx); err != nil {
		return err
	}
	g.mu.Lock()
	s := g.suspects[key]
	approved := s.approved
	s.held = !approved && g.tripped()
	held := s.held
	g.mu.Unlock()
	if held {
		return errHeld
	}
	if !approved {
		if err := g.ledger.charge(ctx); err != nil {
			return err
		}
		g.mu.Lock()
		s.approved = true
		g.mu.Unlock()
	}
	return nil
}

// run publishes what is held, and acts on approvals and on a budget that has room again.
func (g *guard) run(ctx context.Context) {
	defer g.config.Board.Drop(guardIssue)
	defer metrics.HeldDeletions.Set(0)
	var settledAt time.Time
	for retry.Sleep(ctx, guardTick) {
		if !g.config.Sources.Settled() && len(g.config.Sources.Shards()) > 0 || !g.config.Cluster.Settled() || settledAt.IsZero() {
			settledAt = time.Now()
		}
		issue, held := g.review()
		metrics.HeldDeletions.Set(float64(held))
		switch {
		case held > 0:
			g.config.Board.Set(guardIssue, issue)
		case time.Since(settledAt) > recheck+guardTick:
			// Before that, the suspects of a restart may not have been found again.
			g.config.Board.Resolve(guardIssue)
		}
	}
}

func (g *guard) review() (health.Issue, int) {
	g.charging.Lock()
	defer g.charging.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	waiting := maps.Clone(g.suspects)
	maps.DeleteFunc(waiting, func(_ kube.Key, s *suspect) bool { return s.approved })
	if len(waiting) == 0 {
		return health.Issue{}, 0
	}
	lines, digest := describe(waiting)
	approved := strings.TrimSpace(g.config.Target.Current().Annotations[workload.AnnotationApprovedDeletions]) == digest
	if approved || !g.tripped() {
		for key, s := range waiting {
			if s.approved = approved; s.held {
				s.held = false
				g.requeue(key)
			}
		}
		return health.Issue{}, 0
	}
	summary := fmt.Sprintf("the sources of %d copies have vanished without being deleted, which is over the budget of %d or %d%% an hour, so none is removed. "+
		"If kcp has lost them, restore them. If they should go, run `kubectl kcp workload held-deletions %s --approve`",
		len(waiting), g.config.Budget.Count, g.config.Budget.Percent, g.config.Target.Current().Name)
	if extra := len(lines) - maxListed; extra > 0 {
		lines = append(lines[:maxListed], fmt.Sprintf("and %d more", extra))
	}
	return health.Issue{
		Condition: workload.ConditionDeletionsAllowed, Reason: "BudgetExceeded", Message: summary, Full: workload.HeldMessage(digest, summary, lines),
	}, len(waiting)
}

// describe's digest covers the copies' UIDs, so an approval is good for these copies alone.
func describe(suspects map[kube.Key]*suspect) (lines []string, digest string) {
	var uids []string
	for key, s := range suspects {
		lines, uids = append(lines, key.String()), append(uids, string(s.uid))
	}
	slices.Sort(lines)
	slices.Sort(uids)
	return lines, fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(uids, ","))))
}
