package kube

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	listTimeout = time.Minute
	// The server ends each watch after 40 to 60 s. One that stays open watchSlack
	// longer is on a dead connection, which bounds how long that can go unnoticed.
	minWatchSeconds = 40
	watchSlack      = 5 * time.Second
)

// Selector narrows a list or a watch.
type Selector struct {
	Labels string
	Fields string
	// MetadataOnly asks the server to leave out everything else.
	MetadataOnly bool
	// Keep, if set, may trim or drop each item of a list as it arrives, so that a page of large objects is never held whole.
	Keep func(*Object) bool
}

// accept returns the Accept header, given the kind in which metadata alone would come.
func (s Selector) accept(metadataKind string) string {
	if !s.MetadataOnly {
		return ""
	}
	return "application/json;as=" + metadataKind + ";g=meta.k8s.io;v=v1,application/json"
}

func (s Selector) query() url.Values {
	query := url.Values{}
	if s.Labels != "" {
		query.Set("labelSelector", s.Labels)
	}
	if s.Fields != "" {
		query.Set("fieldSelector", s.Fields)
	}
	return query
}

// Page is one page of a list.
type Page struct {
	Metadata metav1.ListMeta `json:"metadata"`
	Items    []*Object       `json:"items"`
}

// List reads one page of the current state, never of a stale cache.
func List(ctx context.Context, c Client, ref Ref, selector Selector, limit int64, continueToken string) (*Page, error) {
	query := selector.query()
	if limit > 0 {
		query.Set("limit", strconv.FormatInt(limit, 10))
	}
	if continueToken != "" {
		query.Set("continue", continueToken)
	}
	read, err := callInto(ctx, c, request{
		method: http.MethodGet, path: ref.Path(), query: query, accept: selector.accept("PartialObjectMetadataList"), timeout: listTimeout,
	}, &streamed[pageReader]{pageReader{Items: itemReader{keep: selector.Keep}}})
	if err != nil {
		return nil, err
	}
	return &Page{Metadata: read.value.Metadata, Items: read.value.Items.kept}, nil
}

type pageReader struct {
	Metadata metav1.ListMeta `json:"metadata"`
	Items    itemReader      `json:"items"`
}

type itemReader struct {
	keep func(*Object) bool
	kept []*Object
}

func (r *itemReader) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	if in.PeekKind() != '[' {
		return jsonv2.UnmarshalDecode(in, &r.kept) // It is null, or a mistake.
	}
	_, err := in.ReadToken()
	for err == nil && in.PeekKind() != ']' {
		object := &Object{}
		if err = jsonv2.UnmarshalDecode(in, object); err == nil && (r.keep == nil || r.keep(object)) {
			r.kept = append(r.kept, object)
		}
	}
	if err == nil {
		_, err = in.ReadToken()
	}
	return err
}

// Events is an open watch. It implements watch.Decoder.
type Events struct {
	body    io.ReadCloser
	decoder *jsontext.Decoder
	cancel  context.CancelFunc
}

// Watch opens a watch at a resource version.
func Watch(ctx context.Context, c Client, ref Ref, selector Selector, resourceVersion string) (*Events, error) {
	seconds := minWatchSeconds + rand.IntN(minWatchSeconds/2)
	query := selector.query()
	query.Set("watch", "true")
	query.Set("allowWatchBookmarks", "true")
	query.Set("resourceVersion", resourceVersion)
	query.Set("timeoutSeconds", strconv.Itoa(seconds))
	ctx, cancel := context.WithTimeout(ctx, time.Duration(seconds)*time.Second+watchSlack)
	body, err := c.open(ctx, request{
		method: http.MethodGet, path: ref.Path(), query: query, accept: selector.accept("PartialObjectMetadata"),
	})
	if err != nil {
		cancel()
		return nil, err
	}
	return &Events{body: body, decoder: jsontext.NewDecoder(body, lenient), cancel: cancel}, nil
}

// Decode returns the next event: an *Object, or a *metav1.Status for an error.
func (e *Events) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType `json:"type"`
		Object *Object         `json:"object"`
	}
	switch err := jsonv2.UnmarshalDecode(e.decoder, &event); {
	case err != nil:
		return "", nil, withoutContent(err)
	case event.Object == nil:
		return "", nil, errors.New("a watch event has no object")
	case event.Type == watch.Error:
		status := &metav1.Status{}
		return event.Type, status, runtime.DefaultUnstructuredConverter.FromUnstructured(event.Object.Content(), status)
	}
	return event.Type, event.Object, nil
}

// Close ends the watch.
func (e *Events) Close() {
	e.cancel()
	_ = e.body.Close()
}
