package gateway

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
)

const missingEvents = "the cluster's Events are missing"

// readsEvents is false for what kcp answers alone: writes, and the forms that we do not write.
func readsEvents(r *http.Request) bool {
	return r.Method == http.MethodGet && r.Header.Get("Upgrade") == "" && !strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata")
}

// events adds the clusters' Events to kcp's own. kcp is asked first, and so checks the caller and the query.
func (g *gateway) events(w http.ResponseWriter, r *http.Request, asked route.Route) {
	c, query := g.callerOf(r), r.URL.Query()
	e := &eventAnswer{gateway: g, w: w, caller: c, asked: asked, query: query, table: strings.Contains(r.Header.Get("Accept"), "as=Table")}
	answer := e.list
	if route.Watches(query) {
		answer = e.watch
	}
	if err := answer(r.Context()); err != nil {
		route.Fail(w, err)
	}
}

type eventAnswer struct {
	gateway *gateway
	w       http.ResponseWriter
	caller  caller
	asked   route.Route
	query   url.Values
	table   bool
}

func (e *eventAnswer) list(ctx context.Context) error {
	list, err := readList[corev1.Event](ctx, e.caller.kcp, e.asked.Path(), e.query)
	if err != nil {
		return err
	}
	if e.query.Get("continue") == "" {
		theirs, errs := gather[corev1.Event](ctx, e.gateway, e.caller, e.asked, nil)
		warn(e.w, missingEvents, errs)
		list.Items = mergeEvents(list.Items, slices.DeleteFunc(theirs, e.unwanted()), list.ResourceVersion)
	}
	if e.table {
		route.Write(e.w, eventTable(list.ListMeta, list.Items...))
	} else {
		route.Write(e.w, list)
	}
	return nil
}

// mergeEvents leaves out what --relay-events has stored in kcp of the same Events.
func mergeEvents(stored, theirs []corev1.Event, version string) []corev1.Event {
	names := map[[2]string]bool{}
	for i, event := range theirs {
		names[[2]string{event.Namespace, event.Name}], theirs[i].ResourceVersion = true, version
	}
	merged := append(slices.DeleteFunc(stored, func(event corev1.Event) bool { return names[[2]string{event.Namespace, event.Name}] }), theirs...)
	slices.SortStableFunc(merged, func(a, b corev1.Event) int { return strings.Compare(a.Namespace+"/"+a.Name, b.Namespace+"/"+b.Name) })
	return merged
}

// unwanted applies the query's selectors, which kcp has accepted, to a cluster's Event.
func (e *eventAnswer) unwanted() func(corev1.Event) bool {
	byField, fieldErr := fields.ParseSelector(e.query.Get("fieldSelector"))
	byLabel, labelErr := labels.Parse(e.query.Get("labelSelector"))
	return func(event corev1.Event) bool {
		about := event.InvolvedObject
		return fieldErr != nil || labelErr != nil || !byLabel.Matches(labels.Set(event.Labels)) || !byField.Matches(fields.Set{
			"metadata.name": event.Name, "metadata.namespace": event.Namespace, "type": event.Type, "reason": event.Reason,
			"source": event.Source.Component, "reportingComponent": event.ReportingController,
			"involvedObject.apiVersion": about.APIVersion, "involvedObject.kind": about.Kind, "involvedObject.uid": string(about.UID),
			"involvedObject.namespace": about.Namespace, "involvedObject.name": about.Name, "involvedObject.fieldPath": about.FieldPath,
		})
	}
}

// line is a line of one of the watches that are merged.
type line struct {
	route.Change[json.RawMessage]
	fromKCP bool
}

// watch ends when any of its parts does, as a server's may at any time.
func (e *eventAnswer) watch(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lines := make(chan line)
	follow := func(body io.ReadCloser, fromKCP bool) {
		defer cancel()
		defer body.Close()
		limited := &io.LimitedReader{R: body}
		for decoder := json.NewDecoder(limited); ctx.Err() == nil; {
			next := line{fromKCP: fromKCP}
			if limited.N = maxList; decoder.Decode(&next.Change) != nil {
				return
			}
			select {
			case lines <- next:
			case <-ctx.Done():
			}
		}
	}
	stored, err := kube.Open(ctx, e.caller.kcp, e.asked.Path(), e.query)
	if err != nil {
		return err
	}
	theirs, errs := e.watchTargets(ctx)
	warn(e.w, missingEvents, errs)
	go follow(stored, true)
	for _, body := range theirs {
		go follow(body, false)
	}
	e.write(ctx, lines)
	return nil
}

func (e *eventAnswer) watchTargets(ctx context.Context) (bodies []io.ReadCloser, errs []error) {
	found, err := e.caller.locate(ctx, e.asked)
	if err != nil {
		return nil, []error{err}
	}
	asked, version := e.asked, e.query.Get("resourceVersion")
	asked.Workspace = found.cluster
	initial := version == "" || version == "0" || e.query.Get("sendInitialEvents") == "true"
	open := func(key string) (io.ReadCloser, error) {
		way, err := e.gateway.wayTo(ctx, e.caller, key)
		if err != nil {
			return nil, err
		}
		release, err := e.gateway.admit(way, found.cluster)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, release)
		return kube.Open(ctx, way.Client, asked.Path(), url.Values{"watch": {"true"}, route.ParamInitial: {strconv.FormatBool(initial)}})
	}
	for _, key := range found.targets {
		if body, err := open(key); err != nil {
			errs = append(errs, err)
		} else {
			bodies = append(bodies, body)
		}
	}
	return bodies, errs
}

// write gives a cluster's Event the last version that kcp has named, so that a client can resume from any line.
func (e *eventAnswer) write(ctx context.Context, lines <-chan line) {
	version, unwanted := e.query.Get("resourceVersion"), e.unwanted()
	e.w.Header().Set("Content-Type", "application/json")
	for http.NewResponseController(e.w).Flush() == nil {
		var next line
		select {
		case <-ctx.Done():
			return
		case next = <-lines:
		}
		var event corev1.Event
		if next.Type == watch.Error || json.Unmarshal(next.Object, &event) != nil {
			route.Write(e.w, next.Change)
			continue
		}
		if next.fromKCP {
			version = event.ResourceVersion
		} else if event.ResourceVersion = version; unwanted(event) {
			continue
		}
		if !e.table {
			route.Write(e.w, route.EventChange{Type: next.Type, Object: event})
		} else if next.Type != watch.Bookmark {
			route.Write(e.w, route.Change[metav1.Table]{Type: next.Type, Object: eventTable(metav1.ListMeta{ResourceVersion: version}, event)})
		}
	}
}
