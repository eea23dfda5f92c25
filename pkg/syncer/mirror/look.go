package mirror

import (
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// look reads the caches. mirror has no Object when there is none.
// A cache can finish loading at any moment, so an absence counts only if it was current before it was read.
func (c *Controller) look(key kube.Key, mirror upstream.Source) (view, error) {
	v := view{mirror: mirror}
	if mirror.Object != nil {
		if !mirror.Shard.Current(kube.APIBindings) || !mirror.Shard.Current(kube.Namespaces) {
			return v, errUnlisted
		}
		// This needs no word from the cluster, so one that is away holds up no deletion.
		if state := c.namespaceState(key, mirror.Shard); state != upstream.Active {
			v.frozen = !leaving(state)
			return v, nil
		}
	}
	lineage, err := c.lineage(key)
	if err != nil || lineage == nil {
		return v, err
	}
	root := lineage[len(lineage)-1]
	unlisted := mirror.Object != nil && c.config.Sources.Copied(root.Key.Resource) && !mirror.Shard.Current(root.Key.Resource)
	source, found := c.config.Sources.Get(root.Key)
	if !found {
		if unlisted {
			return v, errUnlisted
		}
		return v, nil
	}
	if state := c.config.Upstream.State(source); state != upstream.Active {
		v.frozen = !leaving(state)
		return v, nil
	}
	if !translate.MadeFrom(root.Object, source.Object) || !c.config.Sources.Copied(key.Resource) ||
		c.namespaceState(key, source.Shard) != upstream.Active {
		return v, nil
	}
	if !source.Shard.Current(key.Resource) {
		return v, errUnlisted
	}
	if _, found := source.Shard.Get(key); found && mirror.Object == nil {
		return v, errUnlisted // The cache has loaded since the caller read it.
	}
	return c.want(v, lineage, source)
}

func (c *Controller) lineage(key kube.Key) ([]downstream.Member, error) {
	if !c.config.Children.Listed() {
		return nil, errUnlisted
	}
	real := c.config.Children.Get(key)
	if real == nil {
		return nil, nil
	}
	lineage, err := c.config.Children.Lineage(key, real)
	if err != nil {
		return nil, errUnlisted
	}
	return lineage, nil
}

func (c *Controller) want(v view, lineage []downstream.Member, source upstream.Source) (view, error) {
	self, root := lineage[0], lineage[len(lineage)-1]
	v.source, v.owner = source, source
	if parent := lineage[1]; parent.Key != root.Key && c.config.Sources.Copied(parent.Key.Resource) {
		if !source.Shard.Current(parent.Key.Resource) {
			return v, errUnlisted
		}
		shown, found := source.Shard.Get(parent.Key)
		// When another object has the parent's name, the source stays the owner.
		if stamp, ours := c.stampOf(shown); ours || !found {
			if !found || stamp.UID != parent.UID || shown.DeletionTimestamp != nil {
				return v, nil // The parent's mirror will announce itself.
			}
			v.owner = shown
		}
	}
	v.wanted = &translate.Mirror{
		TargetKey: c.targetKey, Key: self.Key, Real: self.Object, SourceKey: root.Key, Source: source.Object, Copy: root.Object,
	}
	if top := lineage[len(lineage)-2]; top.Key.Resource == kube.ReplicaSets {
		v.wanted.ReplicaSet = top.Object
	}
	return v, nil
}

// namespaceState is the State that an ordinary source would have in a mirror's place.
func (c *Controller) namespaceState(key kube.Key, shard *upstream.Shard) upstream.State {
	if namespace, found := shard.Get(key.NamespaceKey()); found && namespace.DeletionTimestamp != nil {
		return upstream.Deleting
	}
	return c.config.Upstream.State(upstream.Source{Object: &kube.Object{}, Key: key, Shard: shard})
}

func leaving(state upstream.State) bool {
	return state == upstream.Deleting || state == upstream.Removed
}
