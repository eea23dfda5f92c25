package testrig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/syncer/syncer/internal/kube"
)

type event struct {
	Type   watch.EventType            `json:"type"`
	Object *unstructured.Unstructured `json:"object"`
	key    kube.Key
	// encoded and labels spare each list the work, so that a benchmark waits for the syncer and not for us.
	encoded []byte
	labels  labels.Set
}

func selector(req *http.Request, collection kube.Key) func(event) bool {
	query := req.URL.Query()
	byLabel, byField := must(labels.Parse(query.Get("labelSelector"))), must(fields.ParseSelector(query.Get("fieldSelector")))
	return func(e event) bool {
		return e.key.Resource == collection.Resource && (collection.Cluster == kube.AllClusters || e.key.Cluster == collection.Cluster) &&
			(collection.Namespace == "" || e.key.Namespace == collection.Namespace) &&
			byLabel.Matches(e.labels) && (byField.Empty() || byField.Matches(fields.Set{"metadata.name": e.key.Name}))
	}
}

// list goes through the history, so that a page can begin where the last one ended.
func (s *Server) list(req *http.Request, collection kube.Key) (*http.Response, error) {
	var items [][]byte
	next, end := 0, len(s.history)
	_, _ = fmt.Sscan(req.URL.Query().Get("continue"), &next, &end) // The first page has none.
	limit, _ := strconv.Atoi(req.URL.Query().Get("limit"))
	metadata, selects := kube.Map{"resourceVersion": strconv.Itoa(end)}, selector(req, collection)
	for ; next < end; next++ {
		if e := s.history[next]; selects(e) && s.objects[e.key] == e.Object {
			if limit > 0 && len(items) == limit {
				metadata["continue"] = fmt.Sprint(next, end)
				break
			}
			items = append(items, e.encoded)
		}
	}
	body := fmt.Appendf(nil, `{"metadata":%s,"items":[%s]}`, must(json.Marshal(metadata)), bytes.Join(items, []byte(",")))
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(body))}, nil
}

func (s *Server) watch(req *http.Request, collection kube.Key) *http.Response {
	query := req.URL.Query()
	ctx, cancel := context.WithTimeout(req.Context(), time.Duration(must(strconv.Atoi(query.Get("timeoutSeconds"))))*time.Second)
	reader, writer := io.Pipe()
	selects := selector(req, collection)
	context.AfterFunc(ctx, func() { _ = writer.Close() })
	go func() {
		defer cancel()
		for next := must(strconv.Atoi(query.Get("resourceVersion"))); ctx.Err() == nil; {
			s.mu.Lock()
			events, changed := s.history[next:], s.changed
			s.mu.Unlock()
			for _, e := range events {
				if next++; selects(e) && json.NewEncoder(writer).Encode(e) != nil {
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
