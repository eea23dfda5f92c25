package spec

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/metrics"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// applied is what our last apply left. While a copy still has those fields it
// has not drifted, even if the cluster did not record one that we sent.
type applied struct {
	hash, fields string
	generation   int64
}

func (c *Controller) syncDown(ctx context.Context, source upstream.Source) error {
	key := source.Key
	copied, lookupErr := c.config.Cluster.Copy(key)
	if errors.Is(lookupErr, downstream.ErrNotListed) && !isLasting(lookupErr) {
		return lookupErr
	}
	// Even a source that cannot be applied gets it: v0.11 takes a status only from a finalizer's holder.
	if upstream.CanRelease(c.config.Upstream, source, c.config.Settings.TargetKey) {
		var err error
		if source, err = c.hold(ctx, source); err != nil {
			return upstreamError{err}
		}
		// The answer may be of a later version than the one that we judged.
		if state := c.config.Upstream.State(source); state != upstream.Active && state != upstream.Arriving {
			return upstreamError{upstream.ErrStale}
		}
	}
	switch {
	case lookupErr != nil:
		return lookupErr
	case copied != nil && source.Flag(workload.AnnotationPaused):
		return nil // A missing copy is made all the same, or a move would lose the workload.
	case copied == nil && translate.Finished(key.Resource, source.Object):
		return nil
	case copied == nil:
		return c.create(ctx, source)
	}
	return c.update(ctx, source, copied)
}

// hold adds the finalizer. A write costs kcp far more than the cluster, so it takes along what would need another.
func (c *Controller) hold(ctx context.Context, source upstream.Source) (upstream.Source, error) {
	if !c.config.Upstream.Writable() {
		return source.AddFinalizer(ctx, c.finalizer)
	}
	return source.AddFinalizerWith(ctx, c.finalizer, translate.ForeseenAnnotations(source.Key.Resource, source.Object))
}

func (c *Controller) create(ctx context.Context, source upstream.Source) error {
	key := source.Key
	desired, err := c.desired(ctx, source, nil)
	if err != nil {
		return err
	}
	if err := c.prepareNamespace(ctx, source); err != nil {
		return err
	}
	err = c.apply(ctx, key, desired, desired.Create())
	if retry.Classify(err) != retry.Conflict {
		return err
	}
	// The name is taken: by a copy that our cache has yet to show, or by somebody else.
	live, readErr := c.config.Cluster.Read(ctx, key)
	if readErr != nil {
		return readErr
	}
	if live == nil {
		return err
	}
	return c.update(ctx, source, live)
}

func (c *Controller) prepareNamespace(ctx context.Context, source upstream.Source) error {
	if source.Key.Namespace == "" {
		return nil
	}
	if err := c.config.Cluster.EnsureNamespace(ctx, source.Key, source.Shard.Name()); err != nil {
		return err
	}
	err := c.config.Isolated(source.Key)
	if err != nil && !errors.As(err, new(retry.Later)) {
		return waitingFor{reason: "NotIsolated", message: err.Error(), poll: time.Second}
	}
	return err
}

func (c *Controller) update(ctx context.Context, source upstream.Source, copied *kube.Object) error {
	key := source.Key
	if copied.DeletionTimestamp != nil {
		return terminating(copied)
	}
	inherited := !translate.MadeFrom(copied, source.Object)
	if inherited {
		if !translate.Inheritable(key.Resource, copied, source.Object) {
			return errPredecessor
		}
		// It may be our view of the source that is the old one.
		if _, err := source.Reread(ctx); err != nil {
			return upstreamError{err}
		}
	}
	desired, err := c.desired(ctx, source, copied)
	if err != nil {
		return err
	}
	if translate.StampOf(copied).Hash == desired.Hash() {
		if !c.drifted(key, desired, copied) {
			return nil
		}
		if wait := c.repairs.Take(key); wait > 0 {
			return retry.Later(wait)
		}
	}
	if desired.NeedsLive() {
		live, err := c.config.Cluster.Read(ctx, key)
		if err != nil {
			return err
		}
		if live == nil || live.UID != copied.UID {
			return upstream.ErrStale
		}
		copied = live
	}
	err = c.apply(ctx, key, desired, desired.Update(copied))
	if translate.Immutable(err) {
		return c.recreate(ctx, source, copied, err)
	}
	return err
}

func (c *Controller) drifted(key kube.Key, desired *translate.Desired, copied *kube.Object) bool {
	c.mu.Lock()
	last := c.applied[key]
	c.mu.Unlock()
	return last != applied{desired.Hash(), copied.Applied, copied.Generation} && desired.Drifted(copied)
}

func (c *Controller) apply(ctx context.Context, key kube.Key, desired *translate.Desired, body kube.Map) error {
	copied, err := c.config.Cluster.Apply(ctx, key, body)
	if err != nil {
		return err
	}
	klog.FromContext(ctx).V(4).Info("Applied a copy", "object", key.String())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.applied[key] = applied{desired.Hash(), copied.Applied, copied.Generation}
	return nil
}

// recreate answers a change to an immutable field. The copy stays unless the
// tenant opted in, or it is the leftover of an earlier object of that name.
func (c *Controller) recreate(ctx context.Context, source upstream.Source, copied *kube.Object, cause error) error {
	leftover := !translate.MadeFrom(copied, source.Object) && source.Key.Resource != kube.Claims && !copied.Flag(workload.AnnotationKeep)
	switch {
	case translate.Finished(source.Key.Resource, source.Object) || translate.Finished(source.Key.Resource, copied):
		return translate.Refusal(translate.Concise(cause) + ". It has finished and will not run again: delete it and create it anew")
	case !leftover && !source.Flag(workload.AnnotationRecreate):
		return translate.Refusal(translate.Concise(cause) + ". The old copy is kept: undo the change, or set the annotation " +
			workload.AnnotationRecreate + "=true to have it replaced")
	}
	// Delete only for what the source says now.
	live, err := source.Reread(ctx)
	if err != nil {
		return upstreamError{err}
	}
	if live.ResourceVersion != source.ResourceVersion {
		return upstream.ErrStale
	}
	if wait := c.repairs.Take(source.Key); wait > 0 {
		return retry.Later(wait)
	}
	return c.delete(ctx, source.Key, copied, metrics.CauseRecreated)
}

func (c *Controller) delete(ctx context.Context, key kube.Key, copied *kube.Object, cause string) error {
	if err := c.config.Cluster.Delete(ctx, key, copied); err != nil {
		return err
	}
	metrics.Deleted.WithLabelValues(cause).Inc()
	klog.FromContext(ctx).V(2).Info("Deleted a copy", "object", key.String(), "cause", cause)
	return errDeleting
}

// desired gathers what the translation needs. copied may be nil.
func (c *Controller) desired(ctx context.Context, source upstream.Source, copied *kube.Object) (*translate.Desired, error) {
	key, cluster := source.Key, c.config.Cluster
	mapping, _ := source.Shard.Mapping(key.Resource)
	in := translate.Input{
		Settings: c.config.Settings, Key: key, Source: source.Object, APIVersion: cluster.APIVersion(key), StatusInSpec: !mapping.HasStatus,
		Namespace: func(name string) string { return cluster.Namespace(key.Cluster, name) },
	}
	var err error
	if copied != nil {
		if in.Autoscaled, err = c.autoscaled(key, copied); err != nil {
			return nil, err
		}
	}
	if translate.RunsPods(key.Resource) {
		if in.Env, err = c.podEnv(ctx, source, copied); err != nil {
			return nil, err
		}
	}
	return translate.Copy(in)
}
