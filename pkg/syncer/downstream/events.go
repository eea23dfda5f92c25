package downstream

import (
	"cmp"
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// Notice is a Kubernetes Event in one of our namespaces.
type Notice struct {
	// Name is the Event's own.
	Name            string
	About           corev1.ObjectReference
	Type            string
	Reason, Message string
	Component       string
	Count           int32
	First, Last     time.Time
}

// NoticeOf reads an Event, whichever of the two Event APIs wrote it.
func NoticeOf(event *kube.Object) Notice {
	series := kube.Field[corev1.EventSeries](event, "series")
	first := cmp.Or(kube.Field[metav1.Time](event, "firstTimestamp").Time, kube.Field[metav1.MicroTime](event, "eventTime").Time,
		event.CreationTimestamp.Time)
	return Notice{
		Name: event.Name, About: about(event), Type: kube.Field[string](event, "type"),
		Reason: kube.Field[string](event, "reason"), Message: kube.Field[string](event, "message"),
		Component: cmp.Or(kube.Field[corev1.EventSource](event, "source").Component, kube.Field[string](event, "reportingComponent")),
		Count:     max(kube.Field[int32](event, "count"), series.Count, 1),
		First:     first, Last: cmp.Or(series.LastObservedTime.Time, kube.Field[metav1.Time](event, "lastTimestamp").Time, first),
	}
}

func about(event *kube.Object) corev1.ObjectReference {
	return kube.Field[corev1.ObjectReference](event, "involvedObject")
}

// NoticesConfig says which Events to cache. The zero value caches none.
type NoticesConfig struct {
	Warnings bool
	// Normal needs Warnings.
	Normal bool
}

// Notices caches the Events in our namespaces, by the object that they are about.
type Notices struct {
	cluster     *Cluster
	children    *Children
	feed        *Related
	subscribers []func(Event)

	mu       sync.RWMutex
	byObject map[types.UID]map[kube.Key]struct{}
}

// NewNotices must be called before Run.
func (c *Cluster) NewNotices(config NoticesConfig, children *Children) *Notices {
	n := &Notices{cluster: c, children: children, byObject: map[types.UID]map[kube.Key]struct{}{}}
	selector := kube.Selector{Fields: "type=" + corev1.EventTypeWarning}
	if config.Normal {
		selector = kube.Selector{}
	}
	if config.Warnings {
		n.feed = c.NewRelated(RelatedConfig{Resource: kube.CoreEvents, Selector: selector, Changed: n.changed})
	}
	return n
}

// Subscribe must be called before Run. handle must not block.
func (n *Notices) Subscribe(handle func(Event)) { n.subscribers = append(n.subscribers, handle) }

// Run keeps the cache current until ctx ends.
func (n *Notices) Run(ctx context.Context) {
	if n.feed != nil {
		n.feed.Run(ctx)
	}
}

// Listed reports whether the cache has had its first list.
func (n *Notices) Listed() bool { return n.feed == nil || n.feed.Synced() }

func (n *Notices) changed(event Event) {
	uid := about(event.Latest()).UID
	n.mu.Lock()
	if n.Get(event.Key) != nil {
		if n.byObject[uid] == nil {
			n.byObject[uid] = map[kube.Key]struct{}{}
		}
		n.byObject[uid][event.Key] = struct{}{}
	} else if delete(n.byObject[uid], event.Key); len(n.byObject[uid]) == 0 {
		delete(n.byObject, uid)
	}
	n.mu.Unlock()
	for _, handle := range n.subscribers {
		handle(event)
	}
}

// Get returns a cached Event, or nil.
func (n *Notices) Get(key kube.Key) *kube.Object {
	return n.feed.Get("", n.cluster.Namespace(key.Cluster, key.Namespace), key.Name)
}

// In returns the cached Events of a key's namespace.
func (n *Notices) In(key kube.Key) []*kube.Object {
	if n.feed == nil || key.Namespace == "" {
		return nil
	}
	return n.feed.List("", n.cluster.Namespace(key.Cluster, key.Namespace))
}

// About returns the Events about one object.
func (n *Notices) About(uid types.UID) (notices []Notice) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	for key := range n.byObject[uid] {
		if event := n.Get(key); event != nil {
			notices = append(notices, NoticeOf(event))
		}
	}
	return notices
}

// Subject returns the Lineage of the copy or child that an Event is about, or nil.
func (n *Notices) Subject(key kube.Key, event *kube.Object) []Member {
	reference := about(event)
	group := schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind).Group
	for _, resource := range n.cluster.Resources() {
		if resource.Group == group {
			source := key.Sibling(resource, translate.SourceName(resource, reference.Name))
			if copied, _ := n.cluster.Copy(source); copied != nil && copied.UID == reference.UID {
				return []Member{{Object: copied, Key: source}}
			}
		}
	}
	resource, _ := n.children.resourceOf(metav1.OwnerReference{APIVersion: reference.APIVersion, Kind: reference.Kind})
	key = key.Sibling(resource, reference.Name)
	if child := n.children.Get(key); child != nil && child.UID == reference.UID {
		lineage, _ := n.children.Lineage(key, child) // An Event about a copy that is not listed yet concerns nobody.
		return lineage
	}
	return nil
}
