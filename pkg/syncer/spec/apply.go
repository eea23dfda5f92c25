package spec

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/fate"
	"github.com/syncer/syncer/internal/hosts"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/internal/netpolicy"
	"github.com/syncer/syncer/internal/templates"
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

func (c *Controller) syncDown(ctx context.Context, v fate.Verdict) error {
	switch {
	case v.Facts.Copy == lifecycle.Foreign:
		return downstream.Occupied{Key: v.Key}
	case v.Copy == nil:
		return c.create(ctx, v)
	}
	return c.update(ctx, v)
}

func (c *Controller) create(ctx context.Context, v fate.Verdict) error {
	key, source := v.Key, v.Source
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
	return c.settle(ctx, c.judge.WithCopy(v, live))
}

func (c *Controller) prepareNamespace(ctx context.Context, source upstream.Source) error {
	if source.Key.Namespace == "" {
		return nil
	}
	record := func() map[string]string { return c.judge.KCP.NamespaceRecord(source) }
	if err := c.config.Cluster.EnsureNamespaceWith(ctx, source.Key, record); err != nil {
		return err
	}
	err := c.config.Isolated(source.Key)
	if err != nil && !errors.As(err, new(retry.Later)) {
		return waitingFor{reason: "NotIsolated", message: err.Error(), poll: time.Second}
	}
	if err != nil {
		return err
	}
	return c.awaitQuotas(source.Key)
}

func (c *Controller) update(ctx context.Context, v fate.Verdict) error {
	key, source, copied := v.Key, v.Source, v.Copy
	if delivered(source, copied) {
		return nil
	}
	desired, err := c.desired(ctx, source, copied)
	if err != nil {
		return err
	}
	if translate.StampOf(copied).Hash == desired.Hash() {
		if !c.drifted(key, desired, copied) {
			c.dropData(source, copied)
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
	if !translate.Immutable(err) {
		return err
	}
	if resources := desired.Resources(copied); len(resources) > 0 {
		err = c.resize(ctx, v, desired, resources, err)
	}
	if translate.Immutable(err) {
		return c.refused(ctx, v, err)
	}
	return err
}

// resize applies a Pod again once its copy has the wanted resources. The first refusal stands if it cannot be resized.
func (c *Controller) resize(ctx context.Context, v fate.Verdict, desired *translate.Desired, resources kube.Map, refusal error) error {
	err := c.config.Cluster.Resize(ctx, downstream.Member{Object: v.Copy, Key: v.Key}, resources)
	if class := retry.Classify(err); class == retry.Forbidden || class == retry.RouteMissing || class == retry.Rejected && v.Facts.Edit == lifecycle.Replaceable {
		return refusal
	}
	if err != nil {
		return err
	}
	live, err := c.config.Cluster.Read(ctx, v.Key)
	if err != nil || live == nil || live.UID != v.Copy.UID {
		return cmp.Or(err, upstream.ErrStale)
	}
	return c.apply(ctx, v.Key, desired, desired.Update(live))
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

// refused answers the cluster's refusal to change an immutable field.
func (c *Controller) refused(ctx context.Context, v fate.Verdict, cause error) error {
	tried := v.Source.ResourceVersion
	v, err := c.judge.Settle(ctx, v.With(func(f *lifecycle.Facts) { f.Edit = f.Edit.Refused() }))
	switch {
	case err != nil:
		return err
	case v.Reason == lifecycle.AlreadyFinished:
		return translate.Refusal(translate.Concise(cause) + ". It has finished and will not run again: delete it and create it anew")
	case v.Reason == lifecycle.ChangeRefused:
		return translate.Refusal(translate.Concise(cause) + ". The old copy is kept: undo the change, or set the annotation " +
			workload.AnnotationRecreate + "=true to have it replaced")
	case v.Source.ResourceVersion != tried:
		return upstream.ErrStale // Delete only for what the source says now.
	}
	if wait := c.repairs.Take(v.Key); wait > 0 {
		return retry.Later(wait)
	}
	return c.act(ctx, v)
}

// desired translates a source, and makes what its pods need. copied may be nil.
func (c *Controller) desired(ctx context.Context, source upstream.Source, copied *kube.Object) (*translate.Desired, error) {
	in, err := c.input(ctx, source, copied)
	if err == nil && translate.RunsPods(source.Key.Resource) {
		in.Env, err = c.podEnv(ctx, source, copied)
	}
	if err == nil && slices.Contains(hosts.Kinds, source.Key.Resource) {
		if err = c.hosts.Check(source.Key, source.Object, true); errors.As(err, new(hosts.Taken)) {
			err = waitingFor{reason: "NameInUse", message: err.Error(), poll: patience}
		}
	}
	if err != nil {
		return nil, err
	}
	return translate.Copy(in)
}

// input gathers the rest of what the translation needs.
func (c *Controller) input(ctx context.Context, source upstream.Source, copied *kube.Object) (translate.Input, error) {
	key, cluster := source.Key, c.config.Cluster
	mapping, _ := source.Shard.Mapping(key.Resource)
	workloads := templates.Reader{Sources: c.config.Sources}
	resolvers, err := c.resolvers(key)
	in := translate.Input{
		Settings: c.config.Settings, Key: key, Source: source.Object, APIVersion: cluster.APIVersion(key), StatusInSpec: !mapping.HasStatus,
		Namespace: func(name string) string { return cluster.Namespace(key.Cluster, name) }, CheckDriver: c.checkDriver,
		CheckNamespace: c.namespaceCheck(source),
		CheckAddress:   c.addressCheck(ctx), NamespaceFields: c.config.NamespaceFields, Scope: func() netpolicy.Scope { return c.scope(key, resolvers) },
		Templates: func() []translate.Template { return workloads.Of(key.NamespaceKey(), false) },
	}
	err = cmp.Or(c.admit(source), err)
	if err == nil && key.Resource == kube.ConfigMaps && key.Name == kube.RootCA && c.config.Authorities != nil {
		var known bool
		if in.Authorities, known = c.config.Authorities(); !known {
			err = retry.Later(cacheWait)
		}
	}
	if err == nil && copied != nil && key.Resource == kube.Services && workloads.Loading(key.NamespaceKey()) && translate.NumbersPorts(source.Object, copied) {
		err = retry.Later(cacheWait) // The name would lead to no port.
	}
	if err == nil && copied != nil {
		in.Autoscaled, err = c.autoscaled(key, copied)
	}
	return in, err
}

// admit makes the refusals that depend on more than the source.
func (c *Controller) admit(source upstream.Source) error {
	switch resource := source.Key.Resource; {
	case !source.Whole():
		return upstream.ErrStale
	case slices.Contains(c.config.ReadOnly, resource):
		return translate.Refusal(resource.Resource + " are the cluster's own, and can only be read here: use one that `kubectl get " + resource.Resource + "` shows")
	case translate.SelectsNamespaces(resource) && source.Shard.Loading(kube.Namespaces):
		return retry.Later(cacheWait)
	case resource == kube.Secrets && awaitsToken(source.Object):
		return retry.Later(cacheWait)
	case resource == kube.NetworkPolicies:
		return c.checkPolicyRoom(source)
	}
	return nil
}
