package apiexport

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// placements says what namespaces' placements mean for this target. It
// remembers the answer for each cached namespace, since every event asks, and
// working it out takes a decoding and a signature.
type placements struct {
	id         workload.Identity
	annotation string

	mu    sync.RWMutex
	known map[placedNamespace]meaning
}

type placedNamespace struct {
	cluster string
	uid     types.UID
}

type meaning struct {
	text  string
	state upstream.State
}

func newPlacements(id workload.Identity) *placements {
	return &placements{id: id, annotation: id.PlacementAnnotation(), known: map[placedNamespace]meaning{}}
}

// update follows a change in the cache, and reports whether the meaning has changed.
func (p *placements) update(old, updated *kube.Object) bool {
	before, after := p.state(old), p.state(updated)
	p.mu.Lock()
	defer p.mu.Unlock()
	if old != nil {
		delete(p.known, placedNamespace{old.Cluster, old.UID})
	}
	if updated != nil {
		p.known[placedNamespace{updated.Cluster, updated.UID}] = meaning{updated.Annotations[p.annotation], after}
	}
	return before != after
}

func (p *placements) state(namespace *kube.Object) upstream.State {
	if namespace == nil {
		return upstream.Idle
	}
	p.mu.RLock()
	known, ok := p.known[placedNamespace{namespace.Cluster, namespace.UID}]
	p.mu.RUnlock()
	if ok && known.text == namespace.Annotations[p.annotation] {
		return known.state
	}
	return p.decide(namespace)
}

// decide takes a placement that was wiped or forged for Idle: the placer will write it again.
func (p *placements) decide(namespace *kube.Object) upstream.State {
	placement, decided := workload.ParsePlacement(namespace.Annotations[p.annotation])
	switch {
	case !decided:
		return upstream.Idle
	case !placement.Names(p.id.Name):
		return upstream.Removed
	}
	switch grant := p.id.Grant(namespace.Cluster, namespace.UID); {
	case placement.Target != nil && *placement.Target == grant:
		return upstream.Active
	case placement.Next != nil && *placement.Next == grant:
		return upstream.Arriving
	}
	return upstream.Idle
}
