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

	mu       sync.RWMutex
	judged   map[kube.Key]struct{}
	problems map[kube.Key]Problem
}

// Set records a verdict, and reports whether it is a new problem.
func (o *Objects) Set(key kube.Key, problem Problem) bool {
	if len(problem.Message) > maxMessage {
		problem.Message = strings.ToValidUTF8(problem.Message[:maxMessage], "") + "…"
	}
	o.mu.Lock()
	if o.judged == nil {
		o.judged, o.problems = map[kube.Key]struct{}{}, map[kube.Key]Problem{}
	}
	_, judged := o.judged[key]
	changed := !judged || o.problems[key] != problem
	o.judged[key] = struct{}{}
	if problem == (Problem{}) {
		delete(o.problems, key)
	} else {
		o.problems[key] = problem
	}
	o.mu.Unlock()
	if changed && o.Changed != nil {
		o.Changed(key)
	}
	return changed && problem != Problem{}
}

// Get returns the verdict on an object, or nil when there is none yet.
func (o *Objects) Get(key kube.Key) *Problem {
	o.mu.RLock()
	defer o.mu.RUnlock()
	if _, judged := o.judged[key]; !judged {
		return nil
	}
	problem := o.problems[key]
	return &problem
}

// Forget drops the verdict on an object that is no longer synced.
func (o *Objects) Forget(key kube.Key) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.judged, key)
	delete(o.problems, key)
}

// Problems returns the objects that have one.
func (o *Objects) Problems() map[kube.Key]Problem {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return maps.Clone(o.problems)
}
