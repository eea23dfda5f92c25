package sweep

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// maxListed keeps the SyncTarget, which every heartbeat rewrites, small.
const maxListed = 500

func approves(target *workload.SyncTarget, copies map[kube.Key]types.UID) bool {
	return strings.EqualFold(strings.TrimSpace(target.Annotations[workload.AnnotationApprovedDeletions]), digest(copies))
}

// digest covers the copies' UIDs, so an approval is good for these copies alone.
func digest(copies map[kube.Key]types.UID) string {
	hash := sha256.New()
	for _, uid := range slices.Sorted(maps.Values(copies)) {
		hash.Write([]byte(uid + ","))
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}

func (g *guard) anyUnlisted() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(g.suspects)), func(s *suspect) bool { return s.unlisted })
}

func (g *guard) issue(held map[kube.Key]types.UID) health.Issue {
	reason, cause := "BudgetExceeded", fmt.Sprintf("The budget of %d or %d%% an hour was exceeded", g.budget.Count, g.budget.Percent)
	if g.anyUnlisted() {
		reason, cause = "ShardUnlisted", "kcp no longer lists the shard of some, because its last tenant has unbound or because it is lost"
	}
	summary := fmt.Sprintf("the sources of %d copies have vanished without being deleted. %s, so none is removed. "+
		"If kcp has lost them, restore them. If they should go, run `kubectl kcp workload held-deletions %s --approve`",
		len(held), cause, g.target().Name)
	var lines []string
	for key := range held {
		lines = append(lines, key.String())
	}
	slices.Sort(lines)
	if extra := len(lines) - maxListed; extra > 0 {
		lines = append(lines[:maxListed], fmt.Sprintf("and %d more", extra))
	}
	return health.Issue{
		Condition: workload.ConditionDeletionsAllowed, Reason: reason, Message: summary,
		Full: workload.HeldMessage(digest(held), summary, lines),
	}
}
