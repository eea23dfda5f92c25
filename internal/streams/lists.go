package streams

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/internal/tenantevent"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// pollInterval is how often a watch looks at the caches. An Event can be shown only once its subject is, so its own change is not enough to go by.
const pollInterval = time.Second

// events answers from the caches, so no tenant's watch costs the cluster anything.
func (h *Handler) events(w http.ResponseWriter, r *http.Request, asked route.Route) error {
	if !h.Notices.Listed() {
		return errors.New("the cluster's syncer is starting; try again")
	}
	if !route.Watches(r.URL.Query()) {
		var list route.List[corev1.Event]
		for _, event := range h.eventsIn(asked) {
			list.Items = append(list.Items, event)
		}
		route.Write(w, list)
		return nil
	}
	var sent map[types.UID]corev1.Event
	if r.URL.Query().Get(route.ParamInitial) != "true" {
		sent = h.recent.of(asked, h.eventsIn)
	}
	for {
		now := h.recent.of(asked, h.eventsIn)
		for _, change := range changes(sent, now) {
			route.Write(w, change)
		}
		sent = now
		_ = http.NewResponseController(w).Flush() // The context tells when the caller has gone.
		select {
		case <-r.Context().Done():
			return nil
		case <-time.After(pollInterval):
		}
	}
}

// recentEvents lets the watches of one namespace share the work.
type recentEvents struct{ byRoute sync.Map }

func (r *recentEvents) of(asked route.Route, read func(route.Route) map[types.UID]corev1.Event) map[types.UID]corev1.Event {
	once, shared := r.byRoute.LoadOrStore(asked, sync.OnceValue(func() map[types.UID]corev1.Event { return read(asked) }))
	if !shared {
		time.AfterFunc(pollInterval*9/10, func() { r.byRoute.Delete(asked) })
	}
	return once.(func() map[types.UID]corev1.Event)()
}

func changes(before, now map[types.UID]corev1.Event) (all []route.EventChange) {
	for uid, event := range now {
		if old, known := before[uid]; !known {
			all = append(all, route.EventChange{Type: watch.Added, Object: event})
		} else if old.ResourceVersion != event.ResourceVersion || old.InvolvedObject.UID == "" && event.InvolvedObject.UID != "" {
			all = append(all, route.EventChange{Type: watch.Modified, Object: event})
		}
	}
	for uid, event := range before {
		if _, kept := now[uid]; !kept {
			all = append(all, route.EventChange{Type: watch.Deleted, Object: event})
		}
	}
	return all
}

func (h *Handler) eventsIn(asked route.Route) map[types.UID]corev1.Event {
	events, translator := map[types.UID]corev1.Event{}, tenantevent.Translator{Sources: h.Sources, Upstream: h.Upstream, Notices: h.Notices}
	for namespace := range h.namespaces(asked) {
		key := kube.Key{Resource: kube.CoreEvents, Cluster: asked.Workspace, Namespace: namespace}
		for _, real := range h.Notices.In(key) {
			subject, found := translator.Subject(key, real)
			if !found {
				subject, found = absentSubject(key, real)
			}
			if found {
				event := tenantevent.Event(real, subject)
				event.UID, event.ResourceVersion, event.CreationTimestamp = real.UID, real.ResourceVersion, real.CreationTimestamp
				events[event.UID] = event
			}
		}
	}
	return events
}

// absentSubject keeps the Events of a pod or a workload that is gone, as Kubernetes does. They are often the ones that matter.
func absentSubject(key kube.Key, event *kube.Object) (upstream.Source, bool) {
	about := downstream.NoticeOf(event).About
	resource, runsPods := translate.PodKind(about.APIVersion, about.Kind)
	subject := upstream.Source{Key: key.Sibling(resource, about.Name), Object: &kube.Object{}}
	subject.APIVersion, subject.Kind, subject.Namespace, subject.Name = about.APIVersion, about.Kind, key.Namespace, about.Name
	return subject, runsPods
}

// usage always answers with a list, of the tenant's own pods.
func (h *Handler) usage(w http.ResponseWriter, r *http.Request, asked route.Route) error {
	var own route.List[route.Usage]
	for namespace, real := range h.namespaces(asked) {
		all, err := h.readUsage(r, real)
		if err != nil {
			return err
		}
		for _, pod := range all.Items {
			if _, err := h.find(kube.Key{Resource: kube.Pods, Cluster: asked.Workspace, Namespace: namespace, Name: pod.Name}); err == nil &&
				(asked.Name == "" || asked.Name == pod.Name) {
				pod.TypeMeta = metav1.TypeMeta{APIVersion: route.PodMetrics.GroupVersion().String(), Kind: "PodMetrics"}
				pod.ObjectMeta = metav1.ObjectMeta{Name: pod.Name, Namespace: namespace, CreationTimestamp: pod.CreationTimestamp}
				own.Items = append(own.Items, pod)
			}
		}
	}
	route.Write(w, own)
	return nil
}

func (h *Handler) readUsage(r *http.Request, namespace string) (all route.List[route.Usage], err error) {
	ref := kube.Ref{Resource: route.PodMetrics, Namespace: namespace}
	body, err := kube.Open(r.Context(), h.Client, ref.Path(), url.Values{"labelSelector": r.URL.Query()["labelSelector"]})
	if apierrors.IsBadRequest(err) {
		return all, err
	} else if err != nil {
		return all, errors.New("the cluster gives no pod metrics: its operator can install metrics-server")
	}
	defer body.Close()
	return all, json.NewDecoder(body).Decode(&all)
}
