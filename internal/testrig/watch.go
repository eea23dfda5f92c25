package testrig

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/test/fakeapi"
)

type event struct {
	Type   watch.EventType            `json:"type"`
	Object *unstructured.Unstructured `json:"object"`
	key    kube.Key
}

func selects(req *http.Request, collection, key kube.Key, object *unstructured.Unstructured) bool {
	query := req.URL.Query()
	return key.Resource == collection.Resource && (collection.Cluster == kube.AllClusters || key.Cluster == collection.Cluster) &&
		(collection.Namespace == "" || key.Namespace == collection.Namespace) &&
		must(labels.Parse(query.Get("labelSelector"))).Matches(labels.Set(object.GetLabels())) &&
		must(fields.ParseSelector(query.Get("fieldSelector"))).Matches(fields.Set{"metadata.name": key.Name})
}

func (s *Server) list(req *http.Request, collection kube.Key) (*http.Response, error) {
	var items []kube.Map
	for key, object := range s.objects {
		if selects(req, collection, key, object) {
			items = append(items, object.Object)
		}
	}
	return fakeapi.Reply(kube.Map{"metadata": kube.Map{"resourceVersion": strconv.Itoa(len(s.history))}, "items": items})
}

func (s *Server) watch(req *http.Request, collection kube.Key) *http.Response {
	query := req.URL.Query()
	ctx, cancel := context.WithTimeout(req.Context(), time.Duration(must(strconv.Atoi(query.Get("timeoutSeconds"))))*time.Second)
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { _ = writer.Close() })
	go func() {
		defer cancel()
		for next := must(strconv.Atoi(query.Get("resourceVersion"))); ctx.Err() == nil; {
			s.mu.Lock()
			events, changed := s.history[next:], s.changed
			s.mu.Unlock()
			for _, e := range events {
				if next++; selects(req, collection, e.key, e.Object) && json.NewEncoder(writer).Encode(e) != nil {
					return
				}
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}()
	return &http.Response{StatusCode: http.StatusOK, Body: reader}
}
