package sweep

import (
	"maps"
	"slices"
)

const (
	// everyWorkspace stands in the place of a workspace's name for all of them.
	everyWorkspace = "*"
	// manyWorkspaces is how many must lose something at once for the loss to be kcp's, and not one tenant's.
	manyWorkspaces = 3
)

// Budget is how many copies may be deleted in an hour because their sources vanished. Passing
// either limit stops the deletions of the workspace that is to blame or, if no single one is, of all.
type Budget struct {
	Count int
	// Percent is of all copies.
	Percent int
}

// exceeded takes the copies waiting, those deleted this hour, and all that exist.
func (b Budget) exceeded(waiting, spent, total int) bool {
	return waiting > 0 && (waiting+spent > b.Count || (waiting+spent)*100 > b.Percent*(total+spent))
}

// loss is what has vanished from one workspace.
type loss struct{ waiting, spent int }

// blame returns the workspace whose deletions must stop, if any, or everyWorkspace. total counts all copies that exist.
func (b Budget) blame(losses map[string]loss, total int) (workspace string, stop bool) {
	var sum, worst loss
	losing := 0
	for _, name := range slices.Sorted(maps.Keys(losses)) {
		l := losses[name]
		sum.waiting, sum.spent = sum.waiting+l.waiting, sum.spent+l.spent
		if l.waiting > 0 {
			losing++
		}
		if l.waiting+l.spent > worst.waiting+worst.spent {
			workspace, worst = name, l
		}
	}
	switch total = max(total, sum.waiting); {
	case !b.exceeded(sum.waiting, sum.spent, total):
		return "", false
	case losing >= manyWorkspaces || b.exceeded(sum.waiting-worst.waiting, sum.spent-worst.spent, total-worst.waiting):
		return everyWorkspace, true
	}
	return workspace, worst.waiting > 0
}
