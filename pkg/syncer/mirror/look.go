package mirror

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/mirrored"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// look reads the caches. mirror has no Object when there is none.
// A cache can finish loading at any moment, so an absence counts only if it was current before it was read.
func (c *Controller) look(key kube.Key, mirror upstream.Source) (view, error) {
	v := view{mirror: mirror, shard: mirror.Shard}
	if mirror.Object == nil {
		namespace, found := c.config.Sources.Get(key.Home())
		if !found {
			return v, nil // It will announce itself.
		}
		v.shard = namespace.Shard
	}
	if !v.shard.Current(kube.APIBindings) || !v.shard.Current(kube.Namespaces) {
		return v, errUnlisted
	}
	// This needs no word from the cluster, so one that is away holds up no deletion.
	if state := c.namespaceState(key, v.shard); state != upstream.Active {
		v.frozen = !leaving(state)
		return v, nil
	}
	if mirror.Object == nil && !c.bound(key) {
		return v, nil // The binding will announce itself.
	}
	lineage, err := c.lineage(key)
	if err != nil || lineage == nil || !c.config.Sources.Copied(key.Resource) {
		return v, err
	}
	if root := lineage[len(lineage)-1]; !root.Loose {
		if v, err = c.withSource(v, root); err != nil || v.source.Object == nil {
			return v, err
		}
	}
	namesPods := key.Resource == kube.Endpoints || key.Resource == kube.EndpointSlices
	if !v.shard.Current(key.Resource) || namesPods && v.shard.Loading(kube.Pods) {
		return v, errUnlisted
	}
	if _, found := v.shard.Get(key); found && mirror.Object == nil {
		return v, errUnlisted // The cache has loaded since the caller read it.
	}
	return c.want(v, lineage)
}

// bound is false while kcp is still binding a kind in a workspace, and for good if the tenant has a CRD of that name.
func (c *Controller) bound(key kube.Key) bool {
	return kube.ServedByKCP(key.Resource) || slices.ContainsFunc(c.config.Sources.List(kube.APIBindings, key.Cluster, ""), func(binding upstream.Source) bool {
		return slices.Contains(boundResources(binding.Object), metav1.GroupResource(key.Resource))
	})
}

// boundResources takes nil for no binding.
func boundResources(binding *kube.Object) []metav1.GroupResource {
	if binding == nil {
		return nil
	}
	return kube.Field[struct {
		Resources []metav1.GroupResource `json:"boundResources"`
	}](binding, "status").Resources
}

func (c *Controller) lineage(key kube.Key) ([]downstream.Member, error) {
	if !c.config.Children.Listed() || c.config.Children.Loading(key.Resource) {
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
	if kind, _ := mirrored.Of(key.Resource); kind.Watch == mirrored.OnRequest && lineage != nil &&
		!c.config.Returns.From(lineage[len(lineage)-1].Key.Resource) {
		return nil, nil
	}
	return lineage, nil
}

// withSource finds the source of a copy, if that should have mirrors.
func (c *Controller) withSource(v view, copied downstream.Member) (view, error) {
	unlisted := c.config.Sources.Copied(copied.Key.Resource) && !v.shard.Current(copied.Key.Resource)
	source, found := c.config.Sources.Get(copied.Key)
	switch {
	case !found && unlisted && v.mirror.Object != nil:
		return v, errUnlisted
	case !found || !translate.MadeFrom(copied.Object, source.Object):
	case source.Oversize:
		v.frozen = true
	case c.config.Upstream.State(source) == upstream.Active:
		v.source = source
	default:
		// What a deleted source owns goes by the garbage collector, or stays as an orphan.
		v.frozen = source.DeletionTimestamp != nil || !leaving(c.config.Upstream.State(source))
	}
	return v, nil
}

func (c *Controller) want(v view, lineage []downstream.Member) (view, error) {
	self, root := lineage[0], lineage[len(lineage)-1]
	kind, _ := mirrored.Of(self.Key.Resource)
	if kind.Tie != mirrored.ByOrdinal && len(lineage) > 1 {
		owner, announced, err := c.ownerOf(v, lineage[1])
		if err != nil || !announced {
			return v, err
		}
		v.owner = owner
	}
	wanted := &translate.Mirror{
		TargetKey: c.targetKey, Key: self.Key, Real: self.Object, Shown: v.mirror.Object, Pods: &podUIDs{controller: c, key: self.Key},
	}
	if !root.Loose {
		wanted.SourceKey, wanted.Source, wanted.Copy = root.Key, v.source.Object, root.Object
		lineage = lineage[:len(lineage)-1]
	}
	if i := slices.IndexFunc(lineage, func(m downstream.Member) bool { return m.Key.Resource == kube.ReplicaSets }); i >= 0 {
		wanted.ReplicaSet = lineage[i].Object
	}
	if wanted.Worthwhile() {
		v.wanted = wanted
	}
	v.deletable = (kind.Deletable || self.Loose && kind.Tie == mirrored.ByOwner) && (self.Key.Resource != kube.Pods || c.config.Restart)
	return v, nil
}

// ownerOf returns the mirror of a real object's parent. It is not announced while that is yet to come, and will then wake its children.
func (c *Controller) ownerOf(v view, parent downstream.Member) (owner upstream.Source, announced bool, err error) {
	if parent.Key == v.source.Key || !c.config.Sources.Copied(parent.Key.Resource) {
		return v.source, true, nil
	}
	if !v.shard.Current(parent.Key.Resource) {
		return owner, false, errUnlisted
	}
	shown, found := v.shard.Get(parent.Key)
	stamp, ours := c.stampOf(shown)
	if found && !ours {
		return v.source, true, nil // Another object has the parent's name.
	}
	return shown, found && stamp.UID == parent.UID && shown.DeletionTimestamp == nil, nil
}

// podUIDs tells the upstream UIDs of the pods in a key's namespace.
type podUIDs struct {
	controller *Controller
	key        kube.Key
	// awaited is set once a pod was asked for whose mirror is yet to come.
	awaited bool
}

func (p *podUIDs) UIDOf(name string) types.UID {
	config, key := p.controller.config, p.key.Sibling(kube.Pods, name)
	if pod, found := config.Sources.Get(key); found {
		return pod.UID
	}
	p.awaited = p.awaited || config.Sources.Copied(kube.Pods) && config.Children.Get(key) != nil
	return ""
}

// namespaceState is the State that an ordinary source would have in a mirror's place.
func (c *Controller) namespaceState(key kube.Key, shard *upstream.Shard) upstream.State {
	if namespace, found := shard.Get(key.Home()); found && namespace.DeletionTimestamp != nil {
		return upstream.Deleting
	}
	return c.config.Upstream.State(upstream.Source{Object: &kube.Object{}, Key: key, Shard: shard})
}

func leaving(state upstream.State) bool {
	return state == upstream.Deleting || state == upstream.Removed
}
