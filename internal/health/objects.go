package health

import (
	"maps"
	"strings"
	"sync"

	"github.com/syncer/syncer/internal/kube"
)

// maxMessage keeps a cluster's answer from filling the object it is about.
const maxMessage = 1024

// Problem is what a tenant should know about one object. The zero value is none.
type Problem struct {
	Reason  string
	Message string
}

// Objects holds the latest verdict on each object. An object without one is
// not yet judged, and whatever its source already shows must stay; otherwise
// every restart would clear each report and write it again.
type Objects struct {
	// Changed is called after a verdict appears or changes.
	Changed func(kube.Key)

	mu sync.RWMutex
	// judged holds the generation that each verdict is about.
	judged   map[kube.KeyHash]int64
	problems map[kube.Key]Problem
}

// Set records a verdict, and reports whether it is a new problem.
func (o *Objects) Set(key kube.Key, problem Problem) bool { return o.SetFor(key, 0, problem) }

// SetFor is Set for a verdict on one generation of the object.
func (o *Objects) SetFor(key kube.Key, generation int64, problem Problem) bool {
	if len(problem.Message) > maxMessage {
		problem.Message = strings.ToValidUTF8(problem.Message[:maxMessage], "") + "…"
	}
	o.mu.Lock()
	if o.judged == nil {
		o.judged, o.problems = map[kube.KeyHash]int64{}, map[kube.Key]Problem{}
	}
	last, judged := o.judged[key.Hash()]
	changed := !judged || o.problems[key] != problem
	o.judged[key.Hash()] = generation
	if problem == (Problem{}) {
		delete(o.problems, key)
	} else {
		o.problems[key] = problem
	}
	o.mu.Unlock()
	if (changed || last != generation) && o.Changed != nil {
		o.Changed(key)
	}
	return changed && problem != Problem{}
}

// Get returns the verdict on an object, or nil when there is none yet.
func (o *Objects) Get(key kube.Key) *Problem {
	problem, _ := o.GetFor(key)
	return problem
}

// GetFor also returns the generation that the verdict is about.
func (o *Objects) GetFor(key kube.Key) (*Problem, int64) {
	o.mu.RLock()
	defer o.mu.RUnlock()
	generation, judged := o.judged[key.Hash()]
	if !judged {
		return nil, 0
	}
	return new(o.problems[key]), generation
}

// Forget drops the verdict on an object that is no longer synced.
func (o *Objects) Forget(key kube.Key) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.judged, key.Hash())
	delete(o.problems, key)
}

// Problems returns the objects that have one.
func (o *Objects) Problems() map[kube.Key]Problem {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return maps.Clone(o.problems)
}
