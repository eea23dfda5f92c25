package apiexport

import (
	"maps"
	"sync"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/internal/seal"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// placements says what namespaces' placements mean for this target. It
// remembers the answer for each cached namespace, since every event asks, and
// working it out takes a decoding and two signatures.
type placements struct {
	id         workload.Identity
	annotation string

	mu sync.RWMutex
	// targets are the location's, by name. The map is replaced and never changed.
	targets map[string]workload.Identity
	known   map[seal.Namespace]remembered
}

// meaning is what a placement says to this target.
type meaning struct {
	fact   lifecycle.Placement
	trust  seal.Trust
	serial int64
	unfit  bool
}

type remembered struct {
	text string
	meaning
}

func newPlacements(id workload.Identity) *placements {
	return &placements{id: id, annotation: id.PlacementAnnotation(), known: map[seal.Namespace]remembered{}}
}

func sealOf(namespace *kube.Object) seal.Namespace {
	return seal.Namespace{Cluster: namespace.Cluster, UID: namespace.UID}
}

// setTargets reports whether they have changed. Every namespace must then be given to update again.
func (p *placements) setTargets(targets map[string]workload.Identity) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	changed := !maps.Equal(p.targets, targets)
	p.targets = targets
	return changed
}

// update follows a change in the cache, and reports whether it matters to the namespace's objects.
func (p *placements) update(old, updated *kube.Object) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	var before, after remembered
	if old != nil {
		before = p.known[sealOf(old)]
		delete(p.known, sealOf(old))
	}
	if updated != nil {
		after.text = updated.Annotations[p.annotation]
		after.meaning = p.decide(after.text, sealOf(updated))
		p.known[sealOf(updated)] = after
	}
	return before.fact != after.fact || before.unfit != after.unfit || after.fact == lifecycle.Elsewhere && before.serial != after.serial
}

// current returns the meaning of a namespace's own annotation. namespace may be nil.
func (p *placements) current(namespace *kube.Object) meaning {
	if namespace == nil {
		return meaning{}
	}
	return p.of(namespace.Annotations[p.annotation], namespace)
}

// of returns the meaning that a text would have on that namespace.
func (p *placements) of(text string, namespace *kube.Object) meaning {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if known, ok := p.known[sealOf(namespace)]; ok && known.text == text {
		return known.meaning
	}
	return p.decide(text, sealOf(namespace))
}

// decide takes a placement that was wiped, mistyped or copied for unknown. It must be called with the lock held.
func (p *placements) decide(text string, namespace seal.Namespace) (m meaning) {
	placement, _ := workload.ParsePlacement(text)
	m.trust = seal.Check(placement, namespace, func(name string) (workload.Identity, bool) {
		id, known := p.targets[name]
		return id, known
	})
	if m.unfit = placement.Unfit; m.trust == seal.Sealed {
		m.serial = placement.Serial
	}
	switch grant := p.id.Grant(namespace.Cluster, namespace.UID); {
	case placement.Target != nil && *placement.Target == grant:
		m.fact = lifecycle.Here
	case placement.Next != nil && *placement.Next == grant:
		m.fact = lifecycle.Arriving
	case m.trust != seal.None && !placement.Names(p.id.Name):
		m.fact = lifecycle.Elsewhere
	}
	return m
}
