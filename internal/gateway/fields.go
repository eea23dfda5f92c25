package gateway

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
)

// selectable is a field that Kubernetes can select by, and kcp cannot.
type selectable struct {
	// path is where it is, if not at its own name, and unset its value when it is absent.
	path, unset string
}

var selectableFields = map[schema.GroupResource]map[string]selectable{
	kube.Pods: {
		"spec.nodeName": {}, "spec.restartPolicy": {}, "spec.schedulerName": {}, "spec.serviceAccountName": {unset: "default"},
		"spec.hostNetwork": {unset: "false"}, "status.phase": {unset: "Pending"}, "status.podIP": {}, "status.nominatedNodeName": {},
	},
	kube.Services:    {"spec.clusterIP": {}, "spec.type": {}},
	kube.Jobs:        {"status.successful": {path: "status.succeeded", unset: "0"}},
	kube.ReplicaSets: {"status.replicas": {unset: "0"}},
	kube.Controllers: {"status.replicas": {unset: "0"}},
}

// fieldFilter is the part of a field selector that the gateway applies to kcp's answer.
type fieldFilter struct {
	selector fields.Selector
	known    map[string]selectable
	// fillRows is given each document first.
	fillRows func(kube.Map)
}

// takeFieldFilter leaves the rest of the selector in the request, and asks for an answer that it can read. It returns nil if kcp can do it all.
func takeFieldFilter(r *http.Request, at address) *fieldFilter {
	known := selectableFields[at.resource.GroupResource()]
	wholeRows := wantsWholeRows(r, at)
	if known == nil && !wholeRows || at.name != "" || r.Method != http.MethodGet || r.Header.Get("Upgrade") != "" {
		return nil
	}
	query := r.URL.Query()
	given, err := fields.ParseSelector(query.Get("fieldSelector"))
	if err != nil {
		return nil
	}
	terms := map[bool][]fields.Selector{}
	for _, term := range given.Requirements() {
		_, ours := known[term.Field]
		if term.Operator == "!=" {
			terms[ours] = append(terms[ours], fields.OneTermNotEqualSelector(term.Field, term.Value))
		} else {
			terms[ours] = append(terms[ours], fields.OneTermEqualSelector(term.Field, term.Value))
		}
	}
	if len(terms[true]) == 0 && !wholeRows {
		return nil
	}
	query.Set("fieldSelector", fields.AndSelectors(terms[false]...).String())
	accept := runtime.ContentTypeJSON
	if wantsTable(r) {
		accept += ";as=Table;v=v1;g=meta.k8s.io"
		query.Set(paramInclude, string(metav1.IncludeMetadata))
	}
	r.URL.RawQuery = query.Encode()
	r.Header.Set("Accept", accept)
	r.Header.Del("Accept-Encoding")
	return &fieldFilter{selector: fields.AndSelectors(terms[true]...), known: known, fillRows: func(kube.Map) {}}
}

func (f *fieldFilter) matches(object kube.Map) bool {
	values := fields.Set{}
	for name, field := range f.known {
		values[name] = field.unset
		if value, found, _ := unstructured.NestedFieldNoCopy(object, strings.Split(cmp.Or(field.path, name), ".")...); found && value != nil {
			values[name] = fmt.Sprint(value)
		}
	}
	return f.selector.Matches(values)
}

// edit returns what filters kcp's answer to a request.
func (f *fieldFilter) edit(r *http.Request) func(*http.Response) error {
	return func(answer *http.Response) error {
		switch {
		case answer.StatusCode != http.StatusOK:
			return nil
		case route.Watches(r.URL.Query()):
			answer.Body = f.filterWatch(answer.Body, r.URL.Query().Get("resourceVersion") > "0")
			return nil
		}
		return replaceBody(answer, f.filterList)
	}
}

// entries returns the objects of a list or a table, or the one of a watch's line.
func entries(document kube.Map) (field string, all []any) {
	for _, field := range []string{"rows", "items"} {
		if all, found := document[field].([]any); found {
			return field, all
		}
	}
	return "", []any{document}
}

// objectOf looks inside a table's row.
func objectOf(entry any) kube.Map {
	object, _ := entry.(kube.Map)
	if inner, row := object["object"].(kube.Map); row {
		return inner
	}
	return object
}

func (f *fieldFilter) filterList(data []byte) ([]byte, error) {
	if len(data) > maxList {
		return nil, apierrors.NewRequestEntityTooLargeError("the list is over 32 MiB: ask for one namespace, or for pages")
	}
	var document kube.Map
	if err := kjson.Unmarshal(data, &document); err != nil {
		return nil, err
	}
	f.fillRows(document)
	if field, all := entries(document); field != "" {
		document[field] = slices.DeleteFunc(all, func(entry any) bool { return !f.matches(objectOf(entry)) })
	}
	unstructured.RemoveNestedField(document, "metadata", "remainingItemCount")
	return json.Marshal(document)
}

// filterWatch shows an object that starts to match as added, and one that stops as deleted.
func (f *fieldFilter) filterWatch(body io.ReadCloser, resumed bool) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		defer body.Close()
		filter, decoder, encoder := &watchFilter{fieldFilter: f, resumed: resumed, matched: map[string]bool{}}, json.NewDecoder(body), json.NewEncoder(writer)
		decoder.UseNumber()
		var err error
		for err == nil {
			var change route.Change[kube.Map]
			if err = decoder.Decode(&change); err == nil && filter.passes(&change) {
				err = encoder.Encode(change)
			}
		}
		writer.CloseWithError(err)
	}()
	return reader
}

type watchFilter struct {
	*fieldFilter
	// resumed is true when the client has objects from a list that we did not see.
	resumed bool
	// matched is by UID.
	matched map[string]bool
	// columns come with a table's first line alone, which we may drop.
	columns any
}

func (w *watchFilter) passes(change *route.Change[kube.Map]) bool {
	_, all := entries(change.Object)
	if change.Type == watch.Bookmark || change.Type == watch.Error || len(all) != 1 {
		return true
	}
	w.fillRows(change.Object)
	object := objectOf(all[0])
	uid, _, _ := unstructured.NestedString(object, "metadata", "uid")
	before, seen := w.matched[uid]
	now := change.Type != watch.Deleted && w.matches(object)
	if !seen && w.resumed && change.Type != watch.Added {
		before = true // Telling a client of the end of what it never had does less harm than leaving it with what has ended.
	}
	if w.matched[uid] = now; change.Type == watch.Deleted {
		delete(w.matched, uid)
	}
	if columns := change.Object["columnDefinitions"]; columns != nil {
		w.columns = columns
	}
	switch {
	case now && !before:
		change.Type = watch.Added
	case before && !now:
		change.Type = watch.Deleted
	case !now:
		return false
	}
	if w.columns != nil {
		change.Object["columnDefinitions"] = w.columns
	}
	return true
}
