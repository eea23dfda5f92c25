// Package health collects what is wrong, for the operator (Board) and for
// tenants (Objects). The log, /readyz and every condition are views of these.
package health

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

// Issue is one thing that an operator should know of.
type Issue struct {
	// Condition is the SyncTarget condition that the issue makes false.
	Condition string
	Reason    string
	Message   string
	// Full, if set, replaces Message in the condition. It may be too long for a log.
	Full string
	// Topic is equal for issues with one cause, which are then logged once.
	// It defaults to the issue's ID.
	Topic string
	// Unready fails /readyz.
	Unready bool
	// Pending marks a part that is starting: its condition is not known yet.
	Pending bool
	// Routine marks something that is worth telling but is no fault.
	Routine bool
	// Since is set by the board.
	Since time.Time
}

// Board holds the current issues by ID.
type Board struct {
	log klog.Logger

	mu     sync.Mutex
	issues map[string]Issue
	topics map[string]int
}

// NewBoard returns an empty board that logs each topic when it appears and when it ends.
func NewBoard(log klog.Logger) *Board {
	return &Board{log: log, issues: map[string]Issue{}, topics: map[string]int{}}
}

// Set adds or replaces an issue.
func (b *Board) Set(id string, issue Issue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	issue.Topic = cmp.Or(issue.Topic, id)
	issue.Since = time.Now()
	old, existed := b.issues[id]
	if existed && old.Pending == issue.Pending {
		issue.Since = old.Since
	}
	b.issues[id] = issue
	if !issue.Pending {
		if b.topics[issue.Topic]++; b.topics[issue.Topic] == 1 {
			b.announce(issue)
		}
	}
	if existed {
		b.leave(old)
	}
}

func (b *Board) announce(issue Issue) {
	if issue.Routine {
		b.log.Info("Notice", "reason", issue.Reason, "detail", issue.Message)
		return
	}
	b.log.Error(errors.New(issue.Message), "Problem", "reason", issue.Reason)
}

// Resolve removes an issue whose cause has ended.
func (b *Board) Resolve(id string) {
	if topic, last := b.remove(id); last {
		b.log.Info("Recovered", "what", topic)
	}
}

// Drop removes an issue because its part has stopped, which is no recovery.
func (b *Board) Drop(id string) { b.remove(id) }

func (b *Board) remove(id string) (topic string, last bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	old, existed := b.issues[id]
	delete(b.issues, id)
	return old.Topic, existed && b.leave(old)
}

// leave reports whether the issue was the last of its topic.
func (b *Board) leave(issue Issue) bool {
	if issue.Pending {
		return false
	}
	if b.topics[issue.Topic]--; b.topics[issue.Topic] > 0 {
		return false
	}
	delete(b.topics, issue.Topic)
	return true
}

// Has reports whether an issue stands.
func (b *Board) Has(id string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, found := b.issues[id]
	return found
}

// Issues returns the current issues in a stable order.
func (b *Board) Issues() []Issue {
	b.mu.Lock()
	defer b.mu.Unlock()
	issues := make([]Issue, 0, len(b.issues))
	for _, id := range slices.Sorted(maps.Keys(b.issues)) {
		issues = append(issues, b.issues[id])
	}
	return issues
}

// Group is a set of issues that one part replaces as a whole.
type Group struct {
	board  *Board
	prefix string

	mu  sync.Mutex
	ids []string
}

// Group returns a group whose IDs start with prefix.
func (b *Board) Group(prefix string) *Group { return &Group{board: b, prefix: prefix + " "} }

// Replace makes issues the whole content of the group.
func (g *Group) Replace(issues map[string]Issue) { g.replace(issues, g.board.Resolve) }

// Drop empties the group because its part has stopped.
func (g *Group) Drop() { g.replace(nil, g.board.Drop) }

func (g *Group) replace(issues map[string]Issue, remove func(id string)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for id, issue := range issues {
		g.board.Set(g.prefix+id, issue)
	}
	for _, id := range g.ids {
		if _, stays := issues[id]; !stays {
			remove(g.prefix + id)
		}
	}
	g.ids = slices.Collect(maps.Keys(issues))
}
