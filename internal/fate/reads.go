package fate

import (
	"context"
	"errors"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// KCPError is an error from kcp, which says nothing of the cluster.
type KCPError struct{ Err error }

func (e KCPError) Error() string { return e.Err.Error() }
func (e KCPError) Unwrap() error { return e.Err }

// Settle makes the live reads that a verdict needs. Afterwards it needs nothing, or the deletion guard.
func (j Judge) Settle(ctx context.Context, v Verdict) (_ Verdict, err error) {
	for err == nil {
		switch {
		case v.Needs == lifecycle.ReadCluster:
			v, err = j.readCluster(ctx, v)
		case v.Needs != lifecycle.ReadKCP:
			return v, nil
		case v.Source.Object == nil:
			v, err = j.Search(ctx, v)
		default:
			v, err = j.confirm(ctx, v)
		}
	}
	return v, err
}

func (j Judge) readCluster(ctx context.Context, v Verdict) (Verdict, error) {
	switch live, err := j.Cluster.Read(ctx, v.Key); {
	case errors.As(err, &downstream.Occupied{}), live != nil && !translate.Owned(j.TargetKey, v.Key.Resource, live):
		v.Facts.Copy = lifecycle.Foreign
	case err != nil:
		return v, err
	case live == nil && v.Facts.Wanted() && j.Cluster.HasCopyOf(v.Key.Resource, v.Source.UID):
		v.Facts.Copy = lifecycle.CopyUnknown // We have looked in the wrong namespace.
	case live == nil:
		v.Facts.Copy = lifecycle.Absent
	default:
		return j.WithCopy(v, live), nil
	}
	return v.decided(), nil
}

// Search decides again about a missing source, from what kcp itself says of it.
func (j Judge) Search(ctx context.Context, v Verdict) (Verdict, error) {
	missing := j.missing(v.Key)
	missing.Witnessed = v.deletedAt
	found, err := j.KCP.Search(ctx, missing)
	if err != nil {
		return v, KCPError{err}
	}
	return v.confirmed(found), nil
}

func (j Judge) confirm(ctx context.Context, v Verdict) (Verdict, error) {
	live, found, err := j.KCP.Confirm(ctx, v.Source)
	if err != nil {
		return v, KCPError{err}
	}
	// Where the live reads decide nothing, the caches may have no news to bring either.
	if found.Course() != v.Facts.Course() && found.Course() != lifecycle.Undecided {
		return v, KCPError{upstream.ErrStale}
	}
	v.Source = live
	v.Facts.Progress = max(min(v.Facts.Progress, lifecycle.Finished), j.progressOf(live))
	if v.Copy != nil && v.Key.Resource != kube.Namespaces {
		v.Facts.Keep = keepFact(v)
	}
	return v.confirmed(found), nil
}

func (v Verdict) confirmed(found lifecycle.Facts) Verdict {
	return v.With(func(f *lifecycle.Facts) {
		f.Source, f.Placement, f.Detach, f.Proof = found.Source, found.Placement, found.Detach, lifecycle.Confirmed
	})
}
