package upstream

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

// API is a resource to watch on every shard.
type API struct {
	Resource schema.GroupResource
	// Version is preferred if it is served.
	Version string
	// Revision restarts the watch when it changes, because the API's shape has.
	Revision string
	// Unbound is true when no workspace is known to have bound the API yet.
	Unbound bool
	// Pending puts off the first list, until Revision is known. The API counts as loading meanwhile.
	Pending bool
	// Copied is false for a kind that is only consulted, such as namespaces.
	Copied bool
}

// Source is an upstream object, and where it is.
type Source struct {
	*kube.Object
	Key   kube.Key
	Shard *Shard
}

// Event is a change to a source. Old and New are the same object when it is
// something around the source, such as its placement, that has changed.
type Event struct {
	Key kube.Key
	watch.Change
}

// Sources caches the upstream objects of all workspaces on all shards.
type Sources struct {
	client kube.Client
	board  *health.Board

	interpret   func(Event)
	subscribers []func(Event)
	onAPI       []func(schema.GroupResource)
	elsewhere   func(*Shard, kube.Key) bool
	allowance   Allowance

	mu     sync.RWMutex
	shards map[string]*Shard
	// followed holds the values of shards. It is replaced and never changed, since every lookup reads it.
	followed []*Shard
	apis     map[schema.GroupResource]API
}

// NewSources returns an empty cache. The client's credentials are used for every shard.
func NewSources(client kube.Client, board *health.Board) *Sources {
	return &Sources{client: client, board: board}
}

// Interpret is for the Upstream, which must see each event before any subscriber asks it what that means.
func (s *Sources) Interpret(handle func(Event)) { s.interpret = handle }

// Subscribe must be called before Follow. handle must not block, nor depend on the other subscribers.
func (s *Sources) Subscribe(handle func(Event)) { s.subscribers = append(s.subscribers, handle) }

// OnAPI must be called before Follow. handle is told when an API is added or
// withdrawn, has been listed or has first failed to be, or turns out to be bound by nobody.
func (s *Sources) OnAPI(handle func(schema.GroupResource)) { s.onAPI = append(s.onAPI, handle) }

func (s *Sources) emit(event Event) {
	if s.interpret != nil {
		s.interpret(event)
	}
	for _, handle := range s.subscribers {
		handle(event)
	}
}

func (s *Sources) emitAPI(resource schema.GroupResource) {
	for _, handle := range s.onAPI {
		handle(resource)
	}
}

// Follow starts and stops watches so that these APIs are watched at these
// URLs. One goroutine calls it, last with nothing, which ends every watch.
func (s *Sources) Follow(ctx context.Context, urls []string, apis []API) {
	wanted := map[schema.GroupResource]API{}
	for _, api := range apis {
		wanted[api.Resource] = api
	}
	shards := map[string]*Shard{}
	s.mu.Lock()
	before, beforeAPIs := s.shards, s.apis
	for _, url := range urls {
		if shards[url] = before[url]; shards[url] == nil {
			shards[url] = &Shard{sources: s, router: resourcemapper.NewVirtualRouter(s.client.At(url), s.board)}
		}
	}
	s.shards, s.followed, s.apis = shards, slices.Collect(maps.Values(shards)), wanted
	s.mu.Unlock()

	for url, shard := range before {
		if shards[url] == nil {
			shard.follow(ctx, nil)
			shard.router.Gates.Stop()
		}
	}
	for _, shard := range shards {
		shard.follow(ctx, wanted)
	}
	for resource, api := range wanted {
		if beforeAPIs[resource] != api {
			s.emitAPI(resource)
		}
	}
	for resource := range beforeAPIs {
		if _, stays := wanted[resource]; !stays {
			s.emitAPI(resource)
		}
	}
}

// API returns how a resource is watched, if it is. Version is the one in use, once known.
func (s *Sources) API(resource schema.GroupResource) (API, bool) {
	s.mu.RLock()
	api, ok := s.apis[resource]
	s.mu.RUnlock()
	for _, shard := range s.Shards() {
		if mapping, synced := shard.Mapping(resource); synced {
			api.Version = mapping.Resource.Version
		}
	}
	return api, ok
}

// Copied reports whether a resource is synced down.
func (s *Sources) Copied(resource schema.GroupResource) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.apis[resource].Copied
}

// CopiedResources returns the resources that are synced down.
func (s *Sources) CopiedResources() []schema.GroupResource {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(s.apis)), func(r schema.GroupResource) bool { return !s.apis[r].Copied })
}

// Current reports whether a shard's caches of every copied kind are complete and kept up to date.
func (s *Sources) Current(shard *Shard) bool {
	return !slices.ContainsFunc(s.CopiedResources(), func(r schema.GroupResource) bool { return !shard.Current(r) })
}

// Shards returns the shards being followed.
func (s *Sources) Shards() []*Shard { return slices.Clone(s.allShards()) }

func (s *Sources) allShards() []*Shard {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.followed
}

// Settled reports whether the caches show everything there is, on every shard.
func (s *Sources) Settled() bool {
	s.mu.RLock()
	resources := slices.Collect(maps.Keys(s.apis))
	s.mu.RUnlock()
	for _, shard := range s.Shards() {
		if slices.ContainsFunc(resources, func(r schema.GroupResource) bool { return !shard.Current(r) }) {
			return false
		}
	}
	return len(resources) > 0
}

// Get returns a cached source.
func (s *Sources) Get(key kube.Key) (Source, bool) {
	for _, shard := range s.allShards() {
		if source, ok := shard.Get(key); ok {
			return source, true
		}
	}
	return Source{}, false
}

// List returns cached sources. An empty cluster or namespace stands for all.
func (s *Sources) List(resource schema.GroupResource, cluster, namespace string) []Source {
	return s.gather(nil, resource, cluster, namespace)
}

// All returns the cached sources of every copied kind.
func (s *Sources) All(cluster, namespace string) (sources []Source) {
	for _, resource := range s.CopiedResources() {
		sources = s.gather(sources, resource, cluster, namespace)
	}
	return sources
}

func (s *Sources) gather(sources []Source, resource schema.GroupResource, cluster, namespace string) []Source {
	for _, shard := range s.allShards() {
		if feed := shard.feed(resource); feed != nil {
			objects := feed.List(cluster, namespace)
			sources = slices.Grow(sources, len(objects))
			for _, object := range objects {
				sources = append(sources, Source{Object: object, Key: object.Key(resource), Shard: shard})
			}
		}
	}
	return sources
}

// At returns the cached sources of every copied kind whose Home is that namespace.
func (s *Sources) At(home kube.Key) []Source {
	if home.Name != metav1.NamespaceDefault {
		return s.All(home.Cluster, home.Name)
	}
	return slices.DeleteFunc(s.All(home.Cluster, ""), func(source Source) bool { return source.Key.Home() != home })
}

// Touch tells subscribers to look at these sources again, because something around them has changed.
func (s *Sources) Touch(sources []Source) {
	for _, source := range sources {
		s.emit(Event{Key: source.Key, Change: watch.Change{Old: source.Object, New: source.Object, Listed: true}})
	}
}

// ShardOf returns the shard to ask about a missing source, or nil if that one
// is not being followed. Any other shard would truthfully say "not found".
func (s *Sources) ShardOf(missing Missing) *Shard {
	shards := s.Shards()
	for _, shard := range shards {
		if feed := shard.feed(kube.Namespaces); feed != nil && len(feed.List(missing.Key.Cluster, "")) > 0 {
			return shard
		}
	}
	for _, shard := range shards {
		if shard.Name() == missing.Shard || missing.Shard == "" && len(shards) == 1 {
			return shard
		}
	}
	return nil
}

// URL is the address of the shard's virtual workspace.
func (sh *Shard) URL() string { return sh.router.Client.URL }

// Name identifies the shard by its URL, without what is particular to one target.
func (sh *Shard) Name() string {
	name, _, _ := strings.Cut(sh.router.Client.URL, "/services/")
	return name
}
