// Package fakeapi is an in-memory Kubernetes-style API server on loopback, for
// unit tests of code that takes a rest.Config. It stores any resource, and
// serves get, list, watch, create, update and delete, without validation.
package fakeapi

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// Request is one request, as hooks and the record see it.
type Request struct {
	// Verb is get, list, watch, create, update or delete.
	Verb string
	// Path is the URL's path. Collection is that without the object's name.
	Path, Collection string
	Name             string
	// Object is the body of a create or update. A hook may change it.
	Object *unstructured.Unstructured
}

// Resource returns the plural that the request is for.
func (r Request) Resource() string { return path.Base(r.Collection) }

// IsWrite reports whether the request can change something.
func (r Request) IsWrite() bool {
	return r.Verb == "create" || r.Verb == "update" || r.Verb == "delete"
}

// Hook sees each request first. An error is sent as the answer. It must not call the Server.
type Hook func(Request) *apierrors.StatusError

// Server is a running fake. It is safe for concurrent use.
type Server struct {
	t   testing.TB
	url string

	mu        sync.Mutex
	objects   map[string]*unstructured.Unstructured
	events    []event
	changed   chan struct{}
	documents map[string]string
	hook      Hook
	requests  []Request
}

// Start starts a server that stops with the test.
func Start(t testing.TB) *Server {
	s := &Server{t: t, objects: map[string]*unstructured.Unstructured{}, changed: make(chan struct{}), documents: map[string]string{}}
	server := httptest.NewServer(s)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	s.url = server.URL
	return s
}

// Config returns how to reach the server, without a rate limit.
func (s *Server) Config() *rest.Config { return &rest.Config{Host: s.url, QPS: -1} }

// SetDocument serves fixed JSON at a path, such as a discovery document.
func (s *Server) SetDocument(urlPath, body string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.documents[urlPath] = body
}

// SetHook replaces the hook. Nil removes it.
func (s *Server) SetHook(hook Hook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hook = hook
}

// Count returns how many of the requests so far match.
func (s *Server) Count(match func(Request) bool) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(s.requests), func(r Request) bool { return !match(r) }))
}

// ServeHTTP answers one request.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	request, err := parse(r)
	var body []byte
	if err == nil {
		body, err = s.answer(request)
	}
	switch {
	case err != nil:
		status := err.Status()
		status.APIVersion, status.Kind = "v1", "Status"
		w.WriteHeader(int(status.Code))
		_ = json.NewEncoder(w).Encode(status)
	case request.Verb == "watch":
		s.watch(w, r, request)
	default:
		_, _ = w.Write(body)
	}
}

func parse(r *http.Request) (Request, *apierrors.StatusError) {
	request := Request{Verb: "get", Path: r.URL.Path}
	segments := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	prefix := map[string]int{"api": 2, "apis": 3}[segments[0]]
	if prefix == 0 || len(segments) <= prefix {
		return request, nil
	}
	if (len(segments)-prefix)%2 == 0 {
		request.Collection, request.Name = path.Dir(r.URL.Path), path.Base(r.URL.Path)
	} else {
		request.Verb, request.Collection = "list", r.URL.Path
		request.Name = strings.TrimPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name=")
	}
	switch {
	case r.URL.Query().Has("sendInitialEvents"):
		return request, apierrors.NewBadRequest("kcp refuses sendInitialEvents")
	case r.URL.Query().Has("watch"):
		request.Verb = "watch"
	case r.Method == http.MethodDelete:
		request.Verb = "delete"
	case r.Method == http.MethodPost || r.Method == http.MethodPut:
		request.Verb = map[string]string{http.MethodPost: "create", http.MethodPut: "update"}[r.Method]
		body, _ := io.ReadAll(r.Body)
		request.Object = &unstructured.Unstructured{}
		if err := request.Object.UnmarshalJSON(body); err != nil {
			return request, apierrors.NewBadRequest(err.Error())
		}
		request.Name = request.Object.GetName()
	case r.Method != http.MethodGet:
		return request, apierrors.NewMethodNotSupported(schema.GroupResource{Resource: request.Resource()}, r.Method)
	}
	return request, nil
}

// Eventually fails the test unless a condition comes true within ten seconds.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// Run runs a controller until the test ends, or until the returned function has stopped it.
func Run(t testing.TB, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}
