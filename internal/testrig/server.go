package testrig

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/fakeapi"
)

// kinds are served by every Server, in whichever version is asked for.
var kinds = map[schema.GroupResource]string{
	kube.Namespaces: "Namespace", kube.ConfigMaps: "ConfigMap", kube.Secrets: "Secret", kube.ServiceAccounts: "ServiceAccount",
	kube.StatefulSets: "StatefulSet", kube.Services: "Service", kube.CoreEvents: "Event", kube.Pods: "Pod", kube.Claims: "PersistentVolumeClaim",
	kube.APIBindings: "APIBinding", kube.Ingresses: "Ingress", kube.Quotas: "ResourceQuota", kube.NetworkPolicies: "NetworkPolicy",
	kube.ReplicaSets: "ReplicaSet", kube.Jobs: "Job",
	Exports: "APIExport", EndpointSlices: "APIExportEndpointSlice", workload.SyncTargets.GroupResource(): "SyncTarget", Widgets: "Widget",
}

// Resources that package kube has no name for. Widgets are cluster-scoped.
var (
	Exports        = schema.GroupResource{Group: "apis.kcp.io", Resource: "apiexports"}
	EndpointSlices = schema.GroupResource{Group: "apis.kcp.io", Resource: "apiexportendpointslices"}
	CRDs           = schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}
	Widgets        = schema.GroupResource{Group: "example.com", Resource: "widgets"}
)

// Request is one that a Server has received.
type Request struct {
	// Verb is get, list, watch, create, patch, apply or delete.
	Verb        string
	Key         kube.Key
	Subresource string
	Body        string
}

// Server is an API server in memory, with or without logical clusters. It has no controllers.
type Server struct {
	delay atomic.Int64

	mu       sync.Mutex
	objects  map[kube.Key]*unstructured.Unstructured
	history  []event
	changed  chan struct{}
	requests []Request
	fault    func(Request) *apierrors.StatusError
	hidden   schema.GroupResource
}

// NewServer returns an empty one.
func NewServer() *Server {
	return &Server{objects: map[kube.Key]*unstructured.Unstructured{}, changed: make(chan struct{})}
}

// Fail has each request refused for which fault returns an error. nil ends that.
func (s *Server) Fail(fault func(Request) *apierrors.StatusError) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// Slow has each request take that long.
func (s *Server) Slow(delay time.Duration) { s.delay.Store(int64(delay)) }

// Hide leaves a resource out of discovery.
func (s *Server) Hide(resource schema.GroupResource) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hidden = resource
}

// Block has one verb on one resource answered with 503.
func (s *Server) Block(verb string, resource schema.GroupResource) {
	s.Fail(func(r Request) *apierrors.StatusError {
		if r.Verb == verb && r.Key.Resource == resource {
			return apierrors.NewServiceUnavailable("blocked")
		}
		return nil
	})
}

// Requests returns those with any of the verbs for a resource.
func (s *Server) Requests(resource schema.GroupResource, verbs ...string) []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.requests), func(r Request) bool {
		return r.Key.Resource != resource || !slices.Contains(verbs, r.Verb)
	})
}

// RoundTrip serves a request.
func (s *Server) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	time.Sleep(time.Duration(s.delay.Load()))
	r, version := parse(req)
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Key.Resource.Resource == "" {
		return s.discover(r.Key.Resource.Group, version)
	}
	s.requests = append(s.requests, r)
	if s.fault != nil {
		if err := s.fault(r); err != nil {
			return fakeapi.Refuse(err)
		}
	}
	switch r.Verb {
	case "list":
		return s.list(req, r.Key)
	case "watch":
		return s.watch(req, r.Key), nil
	}
	object, err := s.serve(r)
	if err != nil {
		return fakeapi.Refuse(err)
	}
	return fakeapi.Reply(object.Object)
}

func parse(req *http.Request) (r Request, version string) {
	path := req.URL.Path
	if _, rest, found := strings.Cut(path, "/clusters/"); found {
		r.Key.Cluster, path, _ = strings.Cut(rest, "/")
	}
	parts := strings.Split(strings.Trim(path, "/"), "/")
	next := func() (part string) {
		if len(parts) > 0 {
			part, parts = parts[0], parts[1:]
		}
		return part
	}
	if next() == "apis" {
		r.Key.Resource.Group = next()
	}
	if version = next(); len(parts) > 2 && parts[0] == "namespaces" {
		_, r.Key.Namespace = next(), next()
	}
	r.Key.Resource.Resource, r.Key.Name, r.Subresource = next(), next(), next()
	body, _ := io.ReadAll(req.Body) // It is in memory.
	r.Verb, r.Body = verbOf(req, r.Key), string(body)
	return r, version
}

func verbOf(req *http.Request, key kube.Key) string {
	switch {
	case req.URL.Query().Has("watch"):
		return "watch"
	case req.Method == http.MethodGet && key.Name == "":
		return "list"
	case req.Method == http.MethodPost:
		return "create"
	case req.URL.Query().Has("force"):
		return "apply"
	}
	return strings.ToLower(req.Method)
}

func (s *Server) discover(group, version string) (*http.Response, error) {
	if version == "" {
		return fakeapi.Reply(metav1.APIGroup{PreferredVersion: metav1.GroupVersionForDiscovery{Version: "v1"}})
	}
	var list metav1.APIResourceList
	for resource, kind := range kinds {
		if resource.Group == group && resource != s.hidden {
			list.APIResources = append(list.APIResources,
				metav1.APIResource{Name: resource.Resource, Kind: kind, Namespaced: isNamespaced(resource)},
				metav1.APIResource{Name: fmt.Sprint(resource.Resource, "/status")})
		}
	}
	return fakeapi.Reply(list)
}

func isNamespaced(resource schema.GroupResource) bool {
	return resource.Group == "" && resource != kube.Namespaces || slices.Contains([]string{"apps", "batch"}, resource.Group) || resource == kube.NetworkPolicies
}
