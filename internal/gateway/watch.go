package gateway

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
)

// maxRelocate is how long a watch may take to find a cluster that has come back, or to which its namespace has gone.
const maxRelocate = 30 * time.Second

// line is a line of one of the watches that are merged.
type line struct {
	route.Change[json.RawMessage]
	fromKCP bool
}

// eventWatch lasts as long as kcp's. The targets' may come and go.
type eventWatch struct {
	*eventAnswer
	request *http.Request
	lines   chan line
	// following holds the keys of the targets whose watches are open.
	following sync.Map
}

func (e *eventAnswer) watch(r *http.Request) error {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	stored, err := kube.Open(ctx, e.caller.kcp, e.asked.Path(), e.query)
	if err != nil {
		return err
	}
	w := &eventWatch{eventAnswer: e, request: r.WithContext(ctx), lines: make(chan line)}
	version := e.query.Get("resourceVersion")
	warn(e.w, missingEvents, w.followTargets(version == "" || version == "0" || e.query.Get("sendInitialEvents") == "true"))
	go func() {
		defer cancel()
		w.read(stored, true)
	}()
	go func() {
		for pause := 2 * time.Second; ; pause = min(2*pause, maxRelocate) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
				w.followTargets(true)
			}
		}
	}()
	w.write(version)
	return nil
}

func (w *eventWatch) read(body io.ReadCloser, fromKCP bool) {
	defer body.Close()
	limited := &io.LimitedReader{R: body}
	for decoder := json.NewDecoder(limited); ; {
		next := line{fromKCP: fromKCP}
		if limited.N = maxList; decoder.Decode(&next.Change) != nil {
			return
		}
		select {
		case w.lines <- next:
		case <-w.request.Context().Done():
			return
		}
	}
}

// followTargets opens the watches that are missing, with or without the Events that exist already.
func (w *eventWatch) followTargets(initial bool) (errs []error) {
	found, err := w.caller.locate(w.request, w.asked)
	if err != nil {
		return []error{err}
	}
	asked := w.asked
	asked.Workspace = found.cluster
	for _, key := range found.targets {
		if _, open := w.following.Load(key); !open {
			if err := w.follow(asked, key, initial); err != nil {
				errs = append(errs, err)
			}
		}
	}
	return errs
}

func (w *eventWatch) follow(asked route.Route, key string, initial bool) error {
	ctx, release := w.request.Context(), func() {}
	way, err := w.gateway.wayTo(ctx, w.caller, key)
	if err == nil && way.local {
		release, err = w.gateway.admit(asked.Workspace)
	}
	if err != nil {
		return err
	}
	body, err := kube.Open(ctx, way.Client, asked.Path(), url.Values{"watch": {"true"}, route.ParamInitial: {strconv.FormatBool(initial)}})
	if err != nil {
		release()
		return err
	}
	w.following.Store(key, true)
	go func() {
		defer w.following.Delete(key)
		defer release()
		w.read(body, false)
	}()
	return nil
}

// write gives a cluster's Event the last version that kcp has named, since a client may resume with it at kcp.
func (w *eventWatch) write(version string) {
	unwanted := w.unwanted()
	w.w.Header().Set("Content-Type", "application/json")
	for http.NewResponseController(w.w).Flush() == nil {
		var next line
		select {
		case <-w.request.Context().Done():
			return
		case next = <-w.lines:
		}
		var event corev1.Event
		if next.Type == watch.Error || json.Unmarshal(next.Object, &event) != nil {
			route.Write(w.w, next.Change)
			continue
		}
		if next.fromKCP {
			version = event.ResourceVersion
		} else if event.ResourceVersion = version; unwanted(event) {
			continue
		}
		if !w.table {
			route.Write(w.w, route.EventChange{Type: next.Type, Object: event})
		} else if next.Type != watch.Bookmark {
			route.Write(w.w, route.Change[metav1.Table]{Type: next.Type, Object: eventTable(metav1.ListMeta{ResourceVersion: version}, event)})
		}
	}
}
