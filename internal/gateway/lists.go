package gateway

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
)

const (
	// maxList bounds a list that the gateway must hold to merge it.
	maxList     = 32 << 20
	listTimeout = 20 * time.Second
)

func readList[T any](ctx context.Context, server kube.Client, path string, query url.Values) (list route.List[T], err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	body, err := kube.Open(ctx, server, path, query)
	if err != nil {
		return list, err
	}
	defer body.Close()
	limited := &io.LimitedReader{R: body, N: maxList}
	if err = json.NewDecoder(limited).Decode(&list); limited.N == 0 {
		err = apierrors.NewRequestEntityTooLargeError("the list is over 32 MiB: ask for one namespace, or for pages")
	}
	return list, err
}

// gather lists from every target of a namespace or workspace at once. It returns what it got, and the errors of the rest.
func gather[T any](r *http.Request, g *gateway, c caller, asked route.Route, query url.Values) (items []T, errs []error) {
	ctx := r.Context()
	found, err := c.locate(r, asked)
	if err != nil {
		return nil, []error{err}
	}
	asked.Workspace = found.cluster
	var mu sync.Mutex
	var all sync.WaitGroup
	for _, key := range found.targets {
		all.Go(func() {
			var list route.List[T]
			way, err := g.wayTo(ctx, c, key)
			if err == nil {
				list, err = readList[T](ctx, way.Client, asked.Path(), query)
			}
			mu.Lock()
			defer mu.Unlock()
			if items = append(items, list.Items...); err != nil {
				errs = append(errs, err)
			}
		})
	}
	all.Wait()
	return items, errs
}

// warn has kubectl print a line, beside an answer that is not whole.
func warn(w http.ResponseWriter, what string, errs []error) {
	for _, err := range errs {
		if header, err := utilnet.NewWarningHeader(299, "-", what+": "+err.Error()); err == nil && !slices.Contains(w.Header()["Warning"], header) {
			w.Header().Add("Warning", header)
		}
	}
}

// usage answers `kubectl top pod`.
func (g *gateway) usage(w http.ResponseWriter, r *http.Request, asked route.Route) {
	c, query := g.callerOf(r), r.URL.Query()
	selector, err := fields.ParseSelector(query.Get("fieldSelector"))
	var release func()
	switch {
	case err != nil:
		err = apierrors.NewBadRequest(err.Error())
	case route.Watches(query):
		err = apierrors.NewMethodNotSupported(route.PodMetrics.GroupResource(), "watch")
	default:
		release, err = g.admitList(w, r, c, asked)
	}
	if err != nil {
		route.Fail(w, err)
		return
	}
	defer release()
	items, errs := gather[route.Usage](r, g, c, asked, url.Values{"labelSelector": query["labelSelector"]})
	items = slices.DeleteFunc(items, func(pod route.Usage) bool {
		return !selector.Matches(fields.Set{"metadata.name": pod.Name, "metadata.namespace": pod.Namespace})
	})
	switch {
	case len(items) == 0 && len(errs) > 0:
		route.Fail(w, errs[0])
	case asked.Name == "":
		warn(w, "some pods are missing", errs)
		kind := metav1.TypeMeta{APIVersion: route.PodMetrics.GroupVersion().String(), Kind: "PodMetricsList"}
		route.Write(w, route.List[route.Usage]{TypeMeta: kind, Items: append([]route.Usage{}, items...)})
	case len(items) == 0:
		route.Fail(w, apierrors.NewNotFound(route.PodMetrics.GroupResource(), asked.Name))
	default:
		route.Write(w, items[0])
	}
}
