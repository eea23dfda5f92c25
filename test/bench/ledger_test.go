//go:build bench

package bench

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/test/framework/proxy"
)

type side int

const (
	upstream side = iota
	downstream
)

// milestone is one of the writes that an object needs.
type milestone struct {
	name string
	kind int
}

const (
	finalized = iota
	copied
	reported
)

// delivery is the write that took an edit to the other side.
type delivery struct {
	edit int
	at   time.Time
}

// counts are the requests about the objects of the work.
type counts struct {
	writes         map[schema.GroupResource]int
	reads, mirrors int
	// others are about anything else, such as namespaces and resolvers, or are lists. They are counted by verb and resource.
	others      map[string]int
	otherWrites int
}

func newCounts() counts {
	return counts{writes: map[schema.GroupResource]int{}, others: map[string]int{}}
}

// ledger follows a contender's progress in the requests that pass its proxies.
// Unlike a watch or a poll, that costs the servers nothing.
type ledger struct {
	mu         sync.Mutex
	counts     counts
	reached    map[milestone]time.Time
	deliveries map[string][]delivery
	lastWrite  time.Time
}

func newLedger() *ledger {
	return &ledger{counts: newCounts(), reached: map[milestone]time.Time{}, deliveries: map[string][]delivery{}}
}

func (l *ledger) observe(on side) proxy.Action {
	return func(_ context.Context, request proxy.Request, forward func() *http.Response) *http.Response {
		response := forward()
		if name := subjectOf(request); name != "" {
			l.note(on, request, name, response != nil && response.StatusCode < http.StatusMultipleChoices)
		} else if !isUpkeep(request) {
			l.countOther(request)
		}
		return response
	}
}

// isUpkeep is true of what a syncer sends whatever there is to sync.
func isUpkeep(request proxy.Request) bool {
	return request.Verb == "watch" || slices.Contains([]string{"leases", "synctargets", "selfsubjectaccessreviews"}, request.Resource)
}

func (l *ledger) countOther(request proxy.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts.others[request.Verb+" "+cmp.Or(request.Resource, "discovery")]++
	if request.IsWrite() {
		l.counts.otherWrites++
		l.lastWrite = time.Now()
	}
}

// subjectOf returns the name of the object that a request is about, if it is one of the benchmark's.
func subjectOf(request proxy.Request) string {
	for _, prefix := range []string{workPrefix, probePrefix} {
		if strings.HasPrefix(request.Name, prefix) {
			return request.Name
		}
		if number, found := numberAfter(request.Body, `"name":"`+prefix); found && request.Verb == "create" {
			return prefix + strconv.Itoa(number)
		}
	}
	return ""
}

func numberAfter(data []byte, prefix string) (int, bool) {
	_, rest, _ := bytes.Cut(data, []byte(prefix))
	digits := max(bytes.IndexFunc(rest, func(r rune) bool { return r < '0' || r > '9' }), 0)
	number, err := strconv.Atoi(string(rest[:digits]))
	return number, err == nil
}

func (l *ledger) note(on side, request proxy.Request, name string, accepted bool) {
	now, resource := time.Now(), schema.GroupResource{Group: request.Group, Resource: request.Resource}
	l.mu.Lock()
	defer l.mu.Unlock()
	if strings.HasPrefix(name, workPrefix) {
		l.count(request, resource, now)
	}
	if !accepted || !request.IsWrite() || !slices.Contains(kinds, resource) {
		return
	}
	step := milestone{name, finalized}
	if on == downstream {
		step.kind = copied
	} else if request.Subresource == "status" && isFinal(request.Body) {
		step.kind = reported
	}
	if l.reached[step].IsZero() {
		l.reached[step] = now
	}
	if edit, found := numberAfter(request.Body, editPrefix); found && (on == downstream) == (resource == kube.ConfigMaps) {
		l.deliveries[name] = append(l.deliveries[name], delivery{edit, now})
	}
}

func (l *ledger) count(request proxy.Request, resource schema.GroupResource, now time.Time) {
	switch {
	case !request.IsWrite():
		l.counts.reads++
		return
	case slices.Contains(kinds, resource):
		l.counts.writes[resource]++
	default:
		l.counts.mirrors++
	}
	l.lastWrite = now
}

// takeCounts returns the requests since it was last called.
func (l *ledger) takeCounts() counts {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.counts
	l.counts = newCounts()
	return taken
}

func sum[K comparable](counts map[K]int) (total float64) {
	for _, n := range counts {
		total += float64(n)
	}
	return total
}

func (c counts) allWrites() float64 { return sum(c.writes) + float64(c.mirrors+c.otherWrites) }

// progress is how far some sources have come.
type progress struct {
	// last is the time of the last write that they needed.
	last time.Time
	// share is the part of those writes that has been made.
	share    float64
	complete bool
}

func (l *ledger) progress(sources []source) progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	p, needed, made := progress{complete: true}, 0, 0
	for _, s := range sources {
		for kind := finalized; kind <= copied || kind == reported && s.hasStatus(); kind++ {
			needed++
			at := l.reached[milestone{s.name, kind}]
			if at.IsZero() {
				p.complete = p.complete && kind == finalized // verify knows which kinds are due one.
				continue
			}
			if made++; at.After(p.last) {
				p.last = at
			}
		}
	}
	p.share = float64(made) / float64(needed)
	return p
}

func (l *ledger) reachedAt(step milestone) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reached[step]
}

// deliveredAt returns when an edit, or a later one of that object, reached the other side.
func (l *ledger) deliveredAt(e edit) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, d := range l.deliveries[e.name] {
		if d.edit >= e.number {
			return d.at
		}
	}
	return time.Time{}
}

// lastWritten leaves out the probes' edits.
func (l *ledger) lastWritten() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastWrite
}
