package retry

import (
	"slices"
	"sync"
	"time"

	"github.com/syncer/syncer/internal/kube"
)

// Priority orders the work in a Queue.
type Priority int

// The priorities.
const (
	// Backlog is work found by a list or repeated after an error.
	Backlog Priority = iota
	// Fresh is a change that somebody has just made and may be waiting for.
	Fresh
)

const (
	// backlogShare gives the backlog every nth turn, so fresh work cannot starve it.
	backlogShare = 8
	// While a backlog holds the workers, fresh work gets spare ones until it has a quarter as many. More would starve the backlog.
	freshShare = 4
	// freshTime is how long after a change its key may wait and stay Fresh. One that is stuck must not compete with edits.
	freshTime  = 5 * time.Second
	smallQueue = 100
)

// fair hands out keys: fresh before backlog, and within each, one key from each workspace in turn.
// A key that is added while it is in a worker's hands is queued when that work ends.
//
// client-go's workqueue cannot hold back the keys of a workspace that has every worker, and hand out the others.
type fair struct {
	mu      sync.Mutex
	changed sync.Cond
	workers int
	closed  bool
	lanes   [2]lane
	queued  map[kube.KeyHash]entry
	active  map[kube.Key]entry     // The keys in workers' hands.
	fresh   int                    // How many of those are Fresh.
	resting map[kube.Key]time.Time // The Fresh keys whose work waits for something, and when each was changed.
	again   map[kube.Key]Priority  // The active keys that have been added since.
	busy    map[string]int         // The active keys of each workspace.
	turns   int
	grown   bool // Whether queued has held more than smallQueue keys.
}

type entry struct {
	priority Priority
	// since is when the key was queued, and changed when it last became Fresh.
	since, changed time.Time
}

// lane may hold leftovers of promoted keys, which next skips.
type lane struct {
	order []string
	keys  map[string][]kube.Key
}

func newFair() *fair {
	f := &fair{
		workers: 1, lanes: [2]lane{{keys: map[string][]kube.Key{}}, {keys: map[string][]kube.Key{}}},
		queued: map[kube.KeyHash]entry{}, active: map[kube.Key]entry{}, busy: map[string]int{},
		again: map[kube.Key]Priority{}, resting: map[kube.Key]time.Time{},
	}
	f.changed.L = &f.mu
	return f
}

// open returns the most keys that can be active at once.
func (f *fair) open(workers int) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.workers = workers
	return 2*workers - 1
}

func (f *fair) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	f.changed.Broadcast()
}

func (f *fair) add(key kube.Key, priority Priority) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, active := f.active[key]; active {
		f.again[key] = max(f.again[key], priority)
	} else if !f.closed {
		f.push(key, priority)
	}
}

func (f *fair) push(key kube.Key, priority Priority) {
	changed, rested := f.resting[key]
	if delete(f.resting, key); priority == Fresh {
		changed = time.Now()
	} else if rested {
		priority = Fresh
	}
	hash := key.Hash()
	current, queued := f.queued[hash]
	if queued && current.priority >= priority {
		return
	}
	if !queued {
		current.since = time.Now()
	}
	f.queued[hash] = entry{priority: priority, since: current.since, changed: changed}
	f.lanes[priority].push(key)
	f.changed.Signal()
}

// take waits for a key that may be worked on. It reports false once the queue is closed.
func (f *fair) take() (kube.Key, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for ; !f.closed; f.changed.Wait() {
		if key, found := f.next(); found {
			return key, true
		}
	}
	return kube.Key{}, false
}

// hasRoom is also true when every worker is busy, if a spare one may be used. That is when a few workspaces
// hold them all, so that one whose requests are slow delays nobody, and when an edit would wait for a backlog.
func (f *fair) hasRoom(priority Priority) bool {
	return len(f.busy) < f.workers || priority == Fresh && f.fresh*freshShare < f.workers
}

// mayStart keeps the spare workers for workspaces that have none.
func (f *fair) mayStart(workspace string) bool {
	return len(f.active) < f.workers || f.busy[workspace] == 0
}

func (f *fair) next() (kube.Key, bool) {
	order := [...]Priority{Fresh, Backlog}
	if (f.turns+1)%backlogShare == 0 {
		order = [...]Priority{Backlog, Fresh}
	}
	for _, priority := range order {
		if !f.hasRoom(priority) {
			continue
		}
		for key, found := f.lanes[priority].pop(f.mayStart); found; key, found = f.lanes[priority].pop(f.mayStart) {
			if current, queued := f.queued[key.Hash()]; queued && current.priority == priority {
				f.start(key, current)
				return key, true
			}
		}
	}
	return kube.Key{}, false
}

func (f *fair) start(key kube.Key, queued entry) {
	f.dequeue(key)
	f.active[key] = queued
	f.busy[key.Cluster]++
	f.turns++
	if queued.priority == Fresh {
		f.fresh++
	}
}

// dequeue gives back the room that a backlog took, which a map would keep.
func (f *fair) dequeue(key kube.Key) {
	f.grown = f.grown || len(f.queued) > smallQueue
	if delete(f.queued, key.Hash()); f.grown && len(f.queued) == 0 {
		f.queued, f.grown = map[kube.KeyHash]entry{}, false
	}
}

// finish returns when an active key was queued. One whose work only waits keeps its priority, whoever adds it next.
func (f *fair) finish(key kube.Key, waits bool) time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	ended := f.active[key]
	delete(f.active, key)
	if ended.priority == Fresh {
		if f.fresh--; waits && time.Since(ended.changed) < freshTime {
			f.resting[key] = ended.changed
		}
	}
	if f.busy[key.Cluster]--; f.busy[key.Cluster] == 0 {
		delete(f.busy, key.Cluster)
	}
	if priority, again := f.again[key]; again {
		delete(f.again, key)
		f.push(key, priority)
	}
	if len(f.queued) > 0 {
		f.changed.Signal() // The caller's own next take may not be the only one that this allows.
	}
	return ended.since
}

// age returns how long ago the oldest unfinished key was queued.
func (f *fair) age() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	var oldest time.Duration
	for _, queued := range f.queued {
		oldest = max(oldest, now.Sub(queued.since))
	}
	for _, active := range f.active {
		oldest = max(oldest, now.Sub(active.since))
	}
	return oldest
}

func (f *fair) depth() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.queued)
}

func (l *lane) push(key kube.Key) {
	if len(l.keys[key.Cluster]) == 0 {
		l.order = append(l.order, key.Cluster)
	}
	l.keys[key.Cluster] = append(l.keys[key.Cluster], key)
}

// pop takes a key of the first workspace that is allowed one. Those before it keep their places.
func (l *lane) pop(allowed func(workspace string) bool) (kube.Key, bool) {
	i := slices.IndexFunc(l.order, allowed)
	if i < 0 {
		return kube.Key{}, false
	}
	cluster := l.order[i]
	copy(l.order[1:], l.order[:i])
	l.order = l.order[1:]
	keys := l.keys[cluster]
	if len(keys) == 1 {
		delete(l.keys, cluster)
	} else {
		l.keys[cluster] = keys[1:]
		l.order = append(l.order, cluster)
	}
	return keys[0], true
}
