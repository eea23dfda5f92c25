package spec

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// sighting is what a watch showed of a source or its copy, and the caches may no longer show when a worker looks.
type sighting struct {
	// uid is the source's.
	uid types.UID
	// policy is how the source is being deleted. kcp soon takes the finalizer
	// that says so off, since it knows of no dependents.
	policy metav1.DeletionPropagation
	// started is true for a pod that ran, even if its source never got to show that.
	started bool
}

type sightings struct {
	mu  sync.Mutex
	all map[kube.Key]sighting
}

func (s *sightings) noteSource(key kube.Key, source *kube.Object) {
	switch {
	case source.DeletionTimestamp == nil:
	case source.HasFinalizer(metav1.FinalizerDeleteDependents):
		s.note(key, source.UID, func(seen *sighting) { seen.policy = metav1.DeletePropagationForeground })
	case source.HasFinalizer(metav1.FinalizerOrphanDependents):
		s.note(key, source.UID, func(seen *sighting) { seen.policy = metav1.DeletePropagationOrphan })
	}
}

func (s *sightings) noteGoneCopy(key kube.Key, copied *kube.Object) {
	if key.Resource == kube.Pods && lifecycle.ProgressOf(key.Resource, copied) > lifecycle.NotStarted {
		s.note(key, translate.StampOf(copied).UID, func(seen *sighting) { seen.started = true })
	}
}

func (s *sightings) note(key kube.Key, uid types.UID, change func(*sighting)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := s.all[key]
	if seen.uid != uid {
		seen = sighting{uid: uid}
	}
	change(&seen)
	if s.all == nil {
		s.all = map[kube.Key]sighting{}
	}
	s.all[key] = seen
}

func (s *sightings) get(source upstream.Source) sighting {
	s.mu.Lock()
	defer s.mu.Unlock()
	if seen := s.all[source.Key]; seen.uid == source.UID {
		return seen
	}
	return sighting{}
}

func (s *sightings) forget(key kube.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.all, key)
}
