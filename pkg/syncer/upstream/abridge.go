package upstream

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

const (
	abridgeWorkers = 4
	// alwaysWhole is the size up to which a refused source is cached like any other, and so can show its refusal in its status.
	alwaysWhole = 8 << 10
)

var (
	// neverAbridged are small, and decide where other objects go.
	neverAbridged = []schema.GroupResource{kube.APIBindings, kube.Namespaces, kube.CRDs}
	// Consulted are read about other objects, wherever they are placed themselves. Only their bytes count against an Allowance.
	Consulted = []schema.GroupResource{kube.ServiceAccounts, kube.MutatingWebhooks, kube.ValidatingWebhooks}
)

// Allowance limits how much of one workspace is synced, and so held in memory.
type Allowance interface {
	// Weigh is told of each source before it is cached.
	Weigh(key kube.Key, source *kube.Object)
	// Refusal is empty for a source that is within the limit.
	Refusal(key kube.Key) string
}

// Limit must be called before Follow. Whoever changes the answer of Refusal must Touch the sources concerned.
func (s *Sources) Limit(allowance Allowance) { s.allowance = allowance }

// Limited reports whether a source counts against its workspace's Allowance.
func (s Source) Limited() bool {
	return !slices.Contains(neverAbridged, s.Key.Resource) && !s.elsewhere()
}

// Abridger keeps only the metadata of sources that are placed on other targets or are past their
// workspace's Allowance, and reads the rest back when that changes. An export's watch cannot be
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
		if source, ok := s.Get(event.Key); ok && source.Abridged != source.abridges() {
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
		switch abridge := source.abridges(); {
		case abridge && !source.Abridged:
			short := source.DeepCopyObject().(*kube.Object)
			Source{Object: short, Key: source.Key, Shard: source.Shard}.shorten()
			source.Swap(short)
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
	wanted := sets.New[string]()
	for _, source := range abridged {
		wanted.Insert(source.Name)
	}
	objects, err := sh.list(ctx, key, func(object *kube.Object) bool {
		object.Cluster, object.TypeMeta = key.Cluster, abridged[0].TypeMeta
		return wanted.Has(object.Name) && sh.keep(key.Resource, object)
	})
	if err != nil {
		return err
	}
	whole := map[string]*kube.Object{}
	for _, object := range objects {
		whole[object.Name] = object
	}
	for _, source := range abridged {
		if live := whole[source.Name]; live != nil && live.UID == source.UID && !live.OlderThan(source.Object) {
			source.Swap(live)
		} else {
			err = ErrStale
		}
	}
	return err
}

// Swap caches another form of this version of the source, unless the cache has moved on.
func (s Source) Swap(next *kube.Object) {
	if feed := s.Shard.feed(s.Key.Resource); feed != nil {
		feed.Swap(s.Object, next)
	}
}

func (s Source) elsewhere() bool {
	needed := slices.Contains(neverAbridged, s.Key.Resource) || slices.Contains(Consulted, s.Key.Resource)
	return s.Shard.sources.elsewhere != nil && !needed && s.Shard.sources.elsewhere(s.Shard, s.Key)
}

// abridges is false without an Abridger, which alone can make a source whole again.
func (s Source) abridges() bool {
	all := s.Shard.sources
	return s.elsewhere() || all.elsewhere != nil && all.allowance != nil && s.Size > alwaysWhole && all.allowance.Refusal(s.Key) != ""
}

// keep is the filter of every upstream feed.
func (sh *Shard) keep(resource schema.GroupResource, object *kube.Object) bool {
	source := Source{Object: object, Key: object.Key(resource), Shard: sh}
	if resource == kube.CRDs {
		conversion, _ := json.Marshal(kube.Field[struct { // It was decoded from JSON.
			Conversion json.RawMessage `json:"conversion,omitempty"`
		}](object, "spec"))
		object.KeepOnly()
		object.SetField("spec", conversion)
	}
	if sh.sources.allowance != nil && source.Limited() {
		sh.sources.allowance.Weigh(source.Key, object)
	}
	if source.abridges() {
		source.shorten()
	}
	return object.Cluster != ""
}

// shorten leaves a Secret's type, by which token Secrets are known. Call it before the object is shared.
func (s Source) shorten() {
	s.KeepOnly("type")
	s.Receipt = nil
	if s.Abridged, s.Oversize = true, !s.elsewhere(); s.Oversize {
		keepMarkers(s.Annotations)
		keepMarkers(s.Labels)
	}
}

// keepMarkers leaves only markers, and of those the shortest that fit in alwaysWhole.
func keepMarkers(entries map[string]string) {
	size, room := func(key string) int { return len(key) + len(entries[key]) }, alwaysWhole
	for _, key := range slices.SortedFunc(maps.Keys(entries), func(a, b string) int { return cmp.Or(size(a)-size(b), strings.Compare(a, b)) }) {
		if kube.IsMarker(key) && size(key) <= room {
			room -= size(key)
		} else {
			delete(entries, key)
		}
	}
}
