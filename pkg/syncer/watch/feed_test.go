package watch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/test/fakeapi"
)

// fixture is a feed on a server that lists one name on each page.
type fixture struct {
	*Feed
	t *testing.T

	mu    sync.Mutex
	names []string
	// refuse, if set, may answer a request with an error.
	refuse func(*http.Request) *apierrors.StatusError
	// lies is how many lists are yet to be answered with nothing.
	lies int
	// latency is how long each answer takes.
	latency atomic.Int64
	lists   []time.Time
	events  *io.PipeWriter
	changes []string
}

func withFeed(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, names: []string{"a", "b"}}
		f.Feed = NewFeed(Config{
			Client:  kube.Client{URL: "https://cluster.test", Transport: fakeapi.Transport(f.serve)},
			Resolve: Fixed(resourcemapper.Mapping{Resource: kube.Secrets.WithVersion("v1"), Kind: "Secret"}),
			Health:  func(error) {},
			Changed: func(c Change) {
				f.locked(func() {
					f.changes = append(f.changes, fmt.Sprintf("%s gone=%t listed=%t", c.Latest().Name, c.New == nil, c.Listed))
				})
			},
		})
		fakeapi.Run(t, f.Run)
		f.requireChanges(0, "a gone=false listed=true", "b gone=false listed=true")
		test(f)
	})
}

func (f *fixture) locked(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func item(name string) metav1.PartialObjectMetadata {
	return metav1.PartialObjectMetadata{ObjectMeta: object(name, "uid", 1).ObjectMeta}
}

func (f *fixture) serve(req *http.Request) (*http.Response, error) {
	query := req.URL.Query()
	if !query.Has("watch") && !query.Has("continue") {
		f.locked(func() { f.lists = append(f.lists, time.Now()) })
	}
	if !retry.Sleep(req.Context(), time.Duration(f.latency.Load())) {
		return nil, req.Context().Err()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.refuse != nil && f.refuse(req) != nil {
		return fakeapi.Refuse(f.refuse(req))
	}
	if query.Has("watch") {
		body, events := io.Pipe()
		context.AfterFunc(req.Context(), func() { events.CloseWithError(req.Context().Err()) })
		f.events = events
		return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
	}
	if f.lies > 0 {
		f.lies--
		return fakeapi.Reply(metav1.PartialObjectMetadataList{})
	}
	at := max(slices.Index(f.names, query.Get("continue")), 0)
	page := metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}, Items: []metav1.PartialObjectMetadata{item(f.names[at])}}
	if at+1 < len(f.names) {
		page.Continue = f.names[at+1]
	}
	return fakeapi.Reply(page)
}

func send[T any](f *fixture, eventType string, object T) {
	data, err := json.Marshal(object)
	if err == nil {
		_, err = fmt.Fprintf(f.events, `{"type":%q,"object":%s}`+"\n", eventType, data)
	}
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) requireChanges(after time.Duration, want ...string) {
	f.t.Helper()
	time.Sleep(after)
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.changes, want) {
		f.t.Fatalf("the changes are %q, want %q", f.changes, want)
	}
	f.changes = nil
}

func (f *fixture) listTimes() (times []time.Time) {
	synctest.Wait()
	f.locked(func() { times = slices.Clone(f.lists) })
	return times
}

func TestOnlyAWatchWitnessesADeletion(t *testing.T) {
	withFeed(t, func(f *fixture) {
		send(f, "DELETED", item("a"))
		f.requireChanges(0, "a gone=true listed=false")
		f.locked(func() { f.names = []string{"c"} })
		f.Relist()
		f.requireChanges(time.Second, "c gone=false listed=true", "b gone=true listed=true")
	})
}

func TestEmptyListIsBelievedTheSecondTime(t *testing.T) {
	withFeed(t, func(f *fixture) {
		f.locked(func() { f.lies = 1 })
		f.Relist()
		f.requireChanges(time.Second)
		f.locked(func() { f.lies = 2 })
		f.Relist()
		time.Sleep(2 * time.Second)
		if f.Len() != 0 {
			f.t.Errorf("it holds %d objects", f.Len())
		}
	})
}

func TestListThatFailsOnPageTwoChangesNothing(t *testing.T) {
	for _, failure := range []*apierrors.StatusError{apierrors.NewServiceUnavailable("down"), apierrors.NewResourceExpired("too old")} {
		withFeed(t, func(f *fixture) {
			f.locked(func() {
				f.names, f.refuse = []string{"0", "a", "b"}, func(req *http.Request) *apierrors.StatusError {
					if req.URL.Query().Has("continue") {
						return failure
					}
					return nil
				}
			})
			f.Relist()
			f.requireChanges(time.Minute)
			if f.Err() == nil || f.Len() != 2 {
				f.t.Errorf("after %v it holds %d objects and reports %v", failure, f.Len(), f.Err())
			}
			f.locked(func() { f.refuse = nil })
			f.requireChanges(listBackoff.Max, "0 gone=false listed=true")
			if f.Err() != nil {
				f.t.Errorf("it still reports %v", f.Err())
			}
		})
	}
}

func TestEveryDisorderlyEndOfAWatchListsAgain(t *testing.T) {
	for name, end := range map[string]func(*fixture){
		"410":     func(f *fixture) { send(f, "ERROR", apierrors.NewResourceExpired("too old").Status()) },
		"500":     func(f *fixture) { send(f, "ERROR", apierrors.NewInternalError(errors.New("oops")).Status()) },
		"reset":   func(f *fixture) { f.events.CloseWithError(errors.New("connection reset")) },
		"garbage": func(f *fixture) { _, _ = io.WriteString(f.events, "<html>") },
		"silence": func(*fixture) { time.Sleep(65 * time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			withFeed(t, func(f *fixture) {
				f.locked(func() { f.names = []string{"a"} })
				end(f)
				f.requireChanges(time.Second, "b gone=true listed=true")
			})
		})
	}
}

func TestOrderlyEndOfAWatchCostsNoList(t *testing.T) {
	withFeed(t, func(f *fixture) {
		for range 5 {
			time.Sleep(40 * time.Second)
			f.locked(func() { _ = f.events.Close() })
		}
		if lists := f.listTimes(); len(lists) != 1 {
			f.t.Errorf("it listed %d times", len(lists))
		}
	})
}

func TestFailuresBackOffHoweverOftenAListIsAskedFor(t *testing.T) {
	withFeed(t, func(f *fixture) {
		f.locked(func() {
			f.refuse = func(*http.Request) *apierrors.StatusError { return apierrors.NewTooManyRequests("slow down", 7) }
		})
		// Each list is still on its way when the next is asked for.
		const latency = 150 * time.Millisecond
		f.latency.Store(int64(latency))
		time.Sleep(time.Second)
		for range 3000 {
			f.Relist()
			time.Sleep(100 * time.Millisecond)
		}
		lists := f.listTimes()
		for i := 2; i < len(lists); i++ {
			if gap := lists[i].Sub(lists[i-1]); gap < 7*time.Second || gap > listBackoff.Max+latency {
				f.t.Fatalf("list %d came %s after the last", i, gap)
			}
		}
		if len(lists) < 10 {
			f.t.Errorf("it listed only %d times", len(lists))
		}
	})
}
