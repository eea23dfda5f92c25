package gateway

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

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
	if err := answer(r); err != nil {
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

func (e *eventAnswer) list(r *http.Request) error {
	release, err := e.gateway.admitList(e.w, r, e.caller, e.asked)
	if err != nil {
		return err
	}
	defer release()
	list, err := readList[corev1.Event](r.Context(), e.caller.kcp, e.asked.Path(), e.query)
	if err != nil {
		return err
	}
	if e.query.Get("continue") == "" {
		theirs, errs := gather[corev1.Event](r, e.gateway, e.caller, e.asked, nil)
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
