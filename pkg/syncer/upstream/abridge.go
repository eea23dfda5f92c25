package upstream

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

const abridgeWorkers = 4

// neverAbridged are small, and are consulted about other objects.
var neverAbridged = []schema.GroupResource{kube.APIBindings, kube.Namespaces, kube.ServiceAccounts}

// Abridger keeps only the metadata of sources that are placed on other targets,
// and reads the rest back when they come here. An export's watch cannot be
// narrowed to one target, since tenants' objects carry no label of ours.
type Abridger struct {
	sources *Sources
	queue   *retry.Queue
}

// Abridge must be called before Follow. Whoever changes the answer of elsewhere must Touch the sources concerned.
func (s *Sources) Abridge(elsewhere func(*Shard, kube.Key) bool) *Abridger {
	s.elsewhere = elsewhere
	a := &Abridger{sources: s, queue: retry.NewQueue("cache")}
	s.Subscribe(func(event Event) {
		if source, ok := s.Get(event.Key); ok && source.Abridged != source.Shard.abridges(event.Key) {
			// One list serves all of a kind in a namespace.
			a.queue.Add(event.Key.Sibling(event.Key.Resource, ""), retry.Backlog)
		}
	})
	return a
}

// Run follows changes of placement until ctx ends.
func (a *Abridger) Run(ctx context.Context) { a.queue.Run(ctx, abridgeWorkers, a.reconcile) }

func (a *Abridger) reconcile(ctx context.Context, key kube.Key) error {
	var wanted []Source
	for _, source := range a.sources.List(key.Resource, key.Cluster, key.Namespace) {
		switch abridge := source.Shard.abridges(source.Key); {
		case abridge && !source.Abridged:
			short := source.DeepCopyObject().(*kube.Object)
			shorten(short)
			source.swap(short)
		case !abridge && source.Abridged:
			wanted = append(wanted, source)
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	return wanted[0].Shard.fill(ctx, key, wanted)
}

func (sh *Shard) fill(ctx context.Context, key kube.Key, abridged []Source) error {
	objects, err := sh.list(ctx, key)
	if err != nil {
		return err
	}
	whole := map[string]*kube.Object{}
	for _, object := range objects {
		whole[object.Name] = object
	}
	for _, source := range abridged {
		if live := whole[source.Name]; live != nil && live.UID == source.UID && !live.OlderThan(source.Object) {
			live.TypeMeta, live.Cluster = source.TypeMeta, source.Cluster
			source.swap(live)
		} else {
			err = ErrStale
		}
	}
	return err
}

func (s Source) swap(next *kube.Object) {
	if feed := s.Shard.feed(s.Key.Resource); feed != nil {
		feed.Swap(s.Object, next)
	}
}

func (sh *Shard) abridges(key kube.Key) bool {
	return sh.sources.elsewhere != nil && !slices.Contains(neverAbridged, key.Resource) && sh.sources.elsewhere(sh, key)
}

// keep is the filter of every upstream feed.
func (sh *Shard) keep(resource schema.GroupResource, object *kube.Object) bool {
	if sh.abridges(object.Key(resource)) {
		shorten(object)
	}
	return object.Cluster != ""
}

// shorten leaves a Secret's type, by which token Secrets are known.
func shorten(object *kube.Object) {
	object.KeepOnly("type")
	object.Abridged = true
}
