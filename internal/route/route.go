// Package route reads the requests that a cluster answers in kcp's place, such as for a pod's log.
// The gateway and the syncer both read them with it, so that neither takes the other's word. It is pure.
package route

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/syncer/syncer/internal/kube"
)

// The subresources of a pod. A Service has Proxy alone.
const (
	Log         = "log"
	Exec        = "exec"
	Attach      = "attach"
	PortForward = "portforward"
	Proxy       = "proxy"
	Eviction    = "eviction"
	Debug       = "ephemeralcontainers"
)

// PodMetrics is what `kubectl top pod` reads.
var PodMetrics = schema.GroupVersionResource{Group: "metrics.k8s.io", Version: "v1beta1", Resource: "pods"}

// ErrOther means that a path is none of ours.
var ErrOther = errors.New("no cluster answers this path")

// Route is a request's path, taken apart and checked.
type Route struct {
	// Workspace is a path or, on the way to a syncer, the name of a logical cluster.
	Workspace string
	Resource  schema.GroupVersionResource
	// Namespace is empty for the Events or metrics of the whole workspace.
	Namespace string
	// Name may have a scheme and a port around it, if Subresource is Proxy.
	Name        string
	Subresource string
	// Below is the rest of a Proxy's path, still escaped.
	Below string
}

// Parse takes an escaped path. Its error is ErrOther, or else a refusal to give to the caller.
func Parse(path string) (Route, error) {
	var r Route
	rest, ok := strings.CutPrefix(path, "/clusters/")
	r.Workspace, rest = next("/" + rest)
	if !ok || r.Workspace == kube.AllClusters || !logicalcluster.NewPath(r.Workspace).IsValid() {
		return r, ErrOther
	}
	version := schema.GroupVersion{Version: "v1"}
	if strings.HasPrefix(rest, "/apis/") {
		version = PodMetrics.GroupVersion()
	}
	if rest, ok = strings.CutPrefix(rest, kube.GroupVersionPath("", version)); !ok || !strings.HasPrefix(rest, "/") {
		return r, ErrOther
	}
	below, namespaced := strings.CutPrefix(rest, "/namespaces/")
	if namespaced {
		r.Namespace, rest = next("/" + below)
	}
	resource, rest := next(rest)
	r.Resource = version.WithResource(resource)
	r.Name, rest = next(rest)
	r.Subresource, r.Below = next(rest)
	if !r.served(namespaced) {
		return r, ErrOther
	}
	return r, r.check(namespaced)
}

// next returns the first segment of a path, unescaped, and what follows it.
func next(path string) (segment, rest string) {
	segment = strings.TrimPrefix(path, "/")
	if i := strings.Index(segment, "/"); i >= 0 {
		segment, rest = segment[:i], segment[i:]
	}
	if plain, err := url.PathUnescape(segment); err == nil {
		segment = plain
	}
	return segment, rest
}

func (r Route) served(namespaced bool) bool {
	switch r.Resource.GroupResource() {
	case kube.Pods:
		return namespaced && (r.Subresource == Proxy || r.Below == "" && slices.Contains([]string{Log, Exec, Attach, PortForward, Debug, Eviction}, r.Subresource))
	case kube.Services:
		return namespaced && r.Subresource == Proxy
	case kube.CoreEvents:
		return r.Name+r.Subresource+r.Below == ""
	case PodMetrics.GroupResource():
		return r.Subresource+r.Below == "" && (namespaced || r.Name == "")
	}
	return false
}

func (r Route) check(namespaced bool) error {
	refuse := func(what, text string) error {
		return apierrors.NewBadRequest(fmt.Sprintf("%.80q is not %s", text, what))
	}
	if namespaced && len(validation.IsDNS1123Label(r.Namespace)) > 0 {
		return refuse("the name of a namespace", r.Namespace)
	}
	if (r.Name != "" || r.Subresource != "") && len(validation.IsDNS1123Subdomain(r.Key().Name)) > 0 {
		return refuse("the name of an object", r.Name)
	}
	if _, _, port, _ := utilnet.SplitSchemeNamePort(r.Name); port != "" && len(validation.IsDNS1123Label(port)) > 0 {
		return refuse("a port", port)
	}
	// A server on the way may resolve "..", and so leave the pod's proxy.
	if below, err := url.PathUnescape(r.Below); err != nil || slices.Contains(strings.Split(below, "/"), "..") {
		return refuse("a path within the pod or Service", r.Below)
	}
	return nil
}

// Key names the object, once Workspace is a logical cluster.
func (r Route) Key() kube.Key {
	key := kube.Key{Resource: r.Resource.GroupResource(), Cluster: r.Workspace, Namespace: r.Namespace, Name: r.Name}
	if r.Subresource == Proxy {
		_, key.Name, _, _ = utilnet.SplitSchemeNamePort(r.Name)
	}
	return key
}

// Path is the inverse of Parse. Without a Workspace it is a path of the cluster's own server.
func (r Route) Path() string {
	return kube.Ref{Cluster: r.Workspace, Resource: r.Resource, Namespace: r.Namespace, Name: r.Name, Subresource: r.Subresource}.Path() + r.Below
}

var verbs = map[string]string{
	http.MethodGet: "get", http.MethodHead: "get", http.MethodOptions: "get", http.MethodPost: "create",
	http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete",
}

// Right returns what RBAC must allow for a request on this route, or the refusal of its method.
func (r Route) Right(method string, query url.Values) (authorizationv1.ResourceAttributes, error) {
	verb, allowed := verbs[method], method == http.MethodGet
	switch r.Subresource {
	case Exec, Attach, PortForward:
		// A WebSocket opens with GET, and one who may only read must not get a shell by it.
		verb, allowed = "create", allowed || method == http.MethodPost
	case Debug:
		allowed = allowed || method == http.MethodPut || method == http.MethodPatch
	case Eviction:
		allowed = method == http.MethodPost
	case Proxy:
		allowed = verb != ""
	case "":
		if Watches(query) {
			verb = "watch"
		} else if r.Name == "" {
			verb = "list"
		}
	}
	if !allowed {
		return authorizationv1.ResourceAttributes{}, apierrors.NewMethodNotSupported(r.Resource.GroupResource(), method)
	}
	return authorizationv1.ResourceAttributes{
		Verb: verb, Group: r.Resource.Group, Version: r.Resource.Version, Resource: r.Resource.Resource,
		Subresource: r.Subresource, Namespace: r.Namespace, Name: r.Name,
	}, nil
}

// Watches reads the parameter "watch" as Kubernetes does.
func Watches(query url.Values) bool {
	return query.Has("watch") && query.Get("watch") != "0" && !strings.EqualFold(query.Get("watch"), "false")
}
