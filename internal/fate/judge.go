// Package fate asks package lifecycle about copies and cluster namespaces. It
// gathers the facts, first from the caches and then from live reads, and holds
// the only code that deletes either.
package fate

import (
	"errors"
	"slices"
	"time"

	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Judge has no state of its own.
type Judge struct {
	Sources *upstream.Sources
	KCP     generation.Generation
	Cluster *downstream.Cluster
	// TargetKey marks our copies.
	TargetKey string
}

// Verdict is a decision, with the facts and the objects that it was made from.
type Verdict struct {
	lifecycle.Decision
	Facts lifecycle.Facts
	Key   kube.Key
	// Source has no Object when it is in no cache.
	Source upstream.Source
	// Copy is nil when there is none, or when CopyErr says why the cache cannot tell.
	Copy    *kube.Object
	CopyErr error

	// deletedAt is when a watch saw the missing source go.
	deletedAt time.Time
}

// With decides again, after a change to the facts.
func (v Verdict) With(change func(*lifecycle.Facts)) Verdict {
	change(&v.Facts)
	return v.decided()
}

// SeenDeleted decides again about a missing source, which a watch saw go with that last word on keeping its copy.
func (v Verdict) SeenDeleted(at time.Time, keep lifecycle.Keeping) Verdict {
	v.deletedAt, v.Facts.Keep = at, keep
	return v.decided()
}

func (v Verdict) decided() Verdict {
	v.Decision = lifecycle.Decide(v.Facts)
	return v
}

// Look decides about a key from the caches alone.
func (j Judge) Look(key kube.Key) Verdict {
	source, found := j.Sources.Get(key)
	if !found {
		// The cache may load at any moment. Only a miss after it was seen to have loaded says that the source is missing.
		without := j.LookAt(upstream.Source{Key: key})
		if source, found = j.Sources.Get(key); !found {
			return without
		}
	}
	if j.KCP.Lingers(source) && lifecycle.ReadKeep(source.Annotations) != lifecycle.Kept {
		source = upstream.Source{}
	}
	source.Key = key
	return j.LookAt(source)
}

// LookAt is Look for a source that the caller already has.
func (j Judge) LookAt(source upstream.Source) Verdict {
	v := Verdict{Key: source.Key, Source: source}
	if source.Object == nil {
		v.Facts = j.missingFacts(v.Key)
	} else {
		v.Facts = j.KCP.Facts(source)
		v.Facts.Edit, v.Facts.Progress = lifecycle.ReadEdit(source.Object), j.progressOf(source)
	}
	if v.Key.Resource == kube.Namespaces {
		return j.withNamespace(v)
	}
	switch v.Copy, v.CopyErr = j.Cluster.Copy(v.Key); {
	case v.Copy != nil:
		return j.WithCopy(v, v.Copy)
	case errors.Is(v.CopyErr, downstream.ErrUninstalled):
		v.Facts.Copy = lifecycle.Absent
	case v.CopyErr == nil:
		v.Facts.Copy = lifecycle.Unseen
	}
	return v.decided()
}

// progressOf never says Expired where kcp would not let us delete the source.
func (j Judge) progressOf(source upstream.Source) lifecycle.Progress {
	if expiry := translate.Expiry(source.Key.Resource, source.Object); !expiry.IsZero() && time.Now().After(expiry) && j.KCP.Capabilities().WriteBack {
		return lifecycle.Expired
	}
	return lifecycle.ProgressOf(source.Key.Resource, source.Object)
}

// missingFacts says Missing only if the cache that should have the source has loaded.
func (j Judge) missingFacts(key kube.Key) lifecycle.Facts {
	f := lifecycle.Facts{Kind: lifecycle.KindOf(key.Resource, nil), Detach: j.KCP.Detach(), Released: true}
	if !j.KCP.KindsKnown() { // Asked before the shards, which become known at the same moment.
		return f
	}
	shards := j.Sources.Shards()
	if shard := j.Sources.ShardOf(j.missing(key)); shard != nil {
		shards = []*upstream.Shard{shard}
	}
	if !slices.ContainsFunc(shards, func(shard *upstream.Shard) bool { return shard.Loading(key.Resource) }) {
		f.Source = lifecycle.Missing
	}
	return f
}

func (j Judge) missing(key kube.Key) upstream.Missing {
	for name := range j.Cluster.NamespacesOf(key.Cluster) {
		namespace := j.Cluster.NamespaceObject(key.Cluster, name)
		if namespace != nil && namespace.Annotations[workload.AnnotationEndpoint] != "" {
			return upstream.Missing{Key: key, Shard: namespace.Annotations[workload.AnnotationEndpoint]}
		}
	}
	return upstream.Missing{Key: key}
}

// WithCopy decides again, about an object that the cluster has under the source's name.
func (j Judge) WithCopy(v Verdict, copied *kube.Object) Verdict {
	v.Copy = copied
	v.Facts.Copy = j.copyFact(v)
	v.Facts.Keep = keepFact(v)
	if v.Facts.Copy == lifecycle.Own || v.Facts.Copy == lifecycle.Unstamped {
		v.Facts.Progress = max(v.Facts.Progress, lifecycle.ProgressOf(v.Key.Resource, copied))
	}
	return v.decided()
}

func (j Judge) copyFact(v Verdict) lifecycle.Copy {
	if v.Copy.DeletionTimestamp != nil {
		return lifecycle.Terminating
	}
	stamped, present := translate.StampOf(v.Copy).UID, v.Source.Object != nil
	switch {
	case present && stamped == v.Source.UID:
		return lifecycle.Own
	case (stamped != "" || !present) && j.misplaced(v):
		return lifecycle.Foreign
	case stamped == "":
		return lifecycle.Unstamped
	case present:
		return lifecycle.Earlier
	}
	return lifecycle.Own
}

// misplaced reports whether the locator that gave a copy its key was edited, or copied from another object.
// We would then look for its source in the wrong place.
func (j Judge) misplaced(v Verdict) bool {
	if v.Key.Namespace != "" {
		namespace := j.Cluster.NamespaceObject(v.Key.Cluster, v.Key.Namespace)
		return namespace != nil && !lifecycle.LocatorFits(namespace)
	}
	stamped := translate.StampOf(v.Copy).UID
	return slices.ContainsFunc(j.Sources.List(v.Key.Resource, "", ""), func(other upstream.Source) bool { return other.UID == stamped })
}

// keepFact asks the source. The copy speaks only for a source that is gone.
func keepFact(v Verdict) lifecycle.Keeping {
	switch {
	case v.Source.Object == nil:
		return lifecycle.ReadKeep(v.Copy.Annotations)
	case v.Facts.Copy == lifecycle.Earlier && lifecycle.ReadKeep(v.Copy.Annotations) == lifecycle.Kept:
		return lifecycle.Kept
	}
	return lifecycle.ReadKeep(v.Source.Annotations)
}
