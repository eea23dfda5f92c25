package retry

import (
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

// backlogShare gives the backlog every nth turn, so fresh work cannot starve it.
const backlogShare = 8

// fair orders the keys of a client-go workqueue: fresh before backlog, and
// within each, one key from each workspace in turn.
type fair struct {
	mu     sync.Mutex
	lanes  [2]lane
	queued map[kube.Key]entry
	marked map[kube.Key]bool      // To be fresh when the workqueue next pushes or touches it.
	active map[kube.Key]time.Time // When each key in a worker's hands was queued.
	turns  int
}

type entry struct {
	priority Priority
	since    time.Time
}

// lane may hold leftovers of promoted keys, which Pop skips.
type lane struct {
	order []string
	keys  map[string][]kube.Key
}

func newFair() *fair {
	return &fair{
		lanes:  [2]lane{{keys: map[string][]kube.Key{}}, {keys: map[string][]kube.Key{}}},
		queued: map[kube.Key]entry{}, marked: map[kube.Key]bool{}, active: map[kube.Key]time.Time{},
	}
}

func (f *fair) markFresh(key kube.Key) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.marked[key] = true
}

// finish returns when a popped key was queued.
func (f *fair) finish(key kube.Key) time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	since := f.active[key]
	delete(f.active, key)
	return since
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
	for _, since := range f.active {
		oldest = max(oldest, now.Sub(since))
	}
	return oldest
}

func (f *fair) Touch(key kube.Key) { f.Push(key) }

func (f *fair) Push(key kube.Key) {
	f.mu.Lock()
	defer f.mu.Unlock()
	priority := Backlog
	if f.marked[key] {
		priority = Fresh
		delete(f.marked, key)
	}
	current, queued := f.queued[key]
	if queued && current.priority >= priority {
		return
	}
	if !queued {
		current.since = time.Now()
	}
	f.queued[key] = entry{priority: priority, since: current.since}
	f.lanes[priority].push(key)
}

func (f *fair) Len() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.queued)
}

// Pop is called only while Len is positive.
func (f *fair) Pop() kube.Key {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.turns++
	for {
		priority := Fresh
		if len(f.lanes[Fresh].order) == 0 || f.turns%backlogShare == 0 && len(f.lanes[Backlog].order) > 0 {
			priority = Backlog
		}
		key := f.lanes[priority].pop()
		if current, queued := f.queued[key]; queued && current.priority == priority {
			delete(f.queued, key)
			f.active[key] = current.since
			return key
		}
	}
}

func (l *lane) push(key kube.Key) {
	if len(l.keys[key.Cluster]) == 0 {
		l.order = append(l.order, key.Cluster)
	}
	l.keys[key.Cluster] = append(l.keys[key.Cluster], key)
}

func (l *lane) pop() kube.Key {
	cluster := l.order[0]
	l.order = l.order[1:]
	keys := l.keys[cluster]
	if len(keys) == 1 {
		delete(l.keys, cluster)
	} else {
		l.keys[cluster] = keys[1:]
		l.order = append(l.order, cluster)
	}
	return keys[0]
}
