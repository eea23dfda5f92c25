// Package upstream is the syncer's view of kcp. Sources holds the caches and
// makes the requests; an Upstream, from package tmc or apiexport, says what
// they mean on one generation of kcp.
package upstream

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Upstream is what differs between the generations of kcp. Only those two
// packages implement it. Package internal/generation names the rest of what they offer.
type Upstream interface {
	// Run keeps the Sources following the right endpoints and APIs until ctx ends.
	Run(ctx context.Context)
	// State says, from the caches, where a source is heading.
	State(source Source) State
	// ConfirmRemoval decides again, from live reads, about a source whose State
	// is Removed. Unlike a deletion, a removal can be taken back.
	//
	// Deprecated: the syncer decides from all the facts, of which this is a summary.
	ConfirmRemoval(ctx context.Context, source Source) (State, error)
	// Investigate finds out, from live reads, why a source is in no cache.
	//
	// Deprecated: the syncer decides from all the facts, of which this is a summary.
	Investigate(ctx context.Context, missing Missing) (Evidence, error)
	// Finalizes reports whether we can be sure to get a finalizer off this kind again.
	Finalizes(resource schema.GroupResource) bool
	// Writable reports whether kcp takes more from us than status and our finalizer.
	//
	// Deprecated: controllers ask for the one capability that they need.
	Writable() bool
}

// CanRelease reports whether we could get our finalizer off this source again.
// When kcp v0.11 lets one of two holders go it writes the other's status, and
// for a kind that has none it answers with a route 404, for ever. So while such
// a source is on another target too, we do not become its second holder.
func CanRelease(u Upstream, source Source, targetKey string) bool {
	if mapping, _ := source.Shard.Mapping(source.Key.Resource); !u.Writable() && !mapping.HasStatus {
		for label := range source.Labels {
			if key, state := strings.CutPrefix(label, workload.LabelStatePrefix); state && key != targetKey {
				return false
			}
		}
	}
	return u.Finalizes(source.Key.Resource)
}

// State is where a source is heading. What becomes of its copy takes more facts.
type State string

// The states.
const (
	// Idle: leave things as they are.
	Idle State = "idle"
	// Blind: as Idle, because the tenant does not let us see what we need to.
	Blind State = "blind"
	// Active: the copy should exist and match.
	Active State = "active"
	// Arriving: as Active, but another target still reports on the source.
	Arriving State = "arriving"
	// Deleting: the source is being deleted, so the copy goes.
	Deleting State = "deleting"
	// Removed: the source is no longer placed here, so the copy goes.
	Removed State = "removed"
	// Held: kcp removed the source because of a fault, and may well take that back.
	Held State = "held"
	// Orphaned: let go of the source and leave the copy running.
	Orphaned State = "orphaned"
)

// Missing is a source that a copy or a downstream namespace was made for.
type Missing struct {
	Key kube.Key
	// Shard is the one that last served its workspace, if that is on record.
	Shard string
	// Witnessed is when a watch saw it go. It is zero when it was just not there.
	Witnessed time.Time
}

// Evidence is what live reads prove about a Missing source.
type Evidence int

// The kinds of evidence.
const (
	// Unknown: its API, workspace or shard cannot be seen, so nothing is proven.
	Unknown Evidence = iota
	// Present: it exists, and the cache is wrong.
	Present
	// Vanished: it does not exist, but nobody saw it being deleted.
	Vanished
	// Deleted: it was deleted in the ordinary way.
	Deleted
)
