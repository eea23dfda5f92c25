package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/route"
)

// tunnelPatience lets a stream ride out the restart of a gateway or a syncer.
const tunnelPatience = 5 * time.Second

// stream passes a request on to the syncer. key names its target if another replica has found that out already.
func (g *gateway) stream(w http.ResponseWriter, r *http.Request, asked route.Route, key string) {
	c := g.callerOf(r)
	record := g.newRecord(r, c, asked)
	defer record.close()
	fail := func(err error) { record.code = route.Fail(w, err) }
	if asked.Subresource != route.Proxy {
		r.Header.Del("Cookie")
	}
	way, err := g.prepare(r, c, &asked, key)
	if err != nil {
		fail(err)
		return
	}
	record.cluster, record.target, record.elsewhere = asked.Workspace, way.key, !way.local
	release, err := g.admit(way, asked.Workspace)
	if err != nil {
		fail(err)
		return
	}
	defer release()
	route.Hop{
		URL: way.URL + asked.Path(), Transport: way.Transport,
		Edit:   func(answer *http.Response) error { record.code = answer.StatusCode; return nil },
		Failed: func(err error) { fail(fmt.Errorf("the connection to the cluster broke; try again: %w", err)) },
	}.Forward(w, r)
}

// prepare checks the caller and finds the way. It turns the route's workspace into a logical cluster.
func (g *gateway) prepare(r *http.Request, c caller, asked *route.Route, key string) (way, error) {
	if err := c.mayAsk(r, *asked); err != nil {
		return way{}, err
	}
	if key != "" {
		if _, isName := logicalcluster.NewPath(asked.Workspace).Name(); !isName {
			return way{}, apierrors.NewBadRequest("a replica must name the workspace by its logical cluster")
		}
		return g.ownWayTo(key)
	}
	found, err := c.locate(r.Context(), *asked)
	if err != nil {
		return way{}, err
	}
	if len(found.targets) == 0 {
		return way{}, apierrors.NewBadRequest(fmt.Sprintf("%s %[2]q has not reached a cluster; `kubectl kcp workload trace %[1]s/%[2]s -n %s` says why",
			asked.Resource.Resource, asked.Key().Name, asked.Namespace))
	}
	asked.Workspace = found.cluster
	for deadline := time.Now().Add(tunnelPatience); ; time.Sleep(time.Second / 2) {
		if way, err := g.wayTo(r.Context(), c, found.targets...); err == nil || time.Now().After(deadline) || r.Context().Err() != nil {
			return way, err
		}
	}
}

// openStreams counts each workspace's.
type openStreams struct {
	limit int

	mu        sync.Mutex
	byCluster map[string]int
}

// admit holds a workspace to its limit, for a stream through a tunnel of this replica.
func (g *gateway) admit(way way, cluster string) (release func(), err error) {
	if !way.local {
		return func() {}, nil
	}
	if !g.open.change(cluster, +1) {
		return nil, route.Refusal(http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests,
			"this workspace has %d streams open, which is the gateway's limit: end some logs, exec or port-forward", g.open.limit)
	}
	g.metrics.streams.Inc()
	return func() {
		g.open.change(cluster, -1)
		g.metrics.streams.Dec()
	}, nil
}

func (o *openStreams) change(cluster string, by int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byCluster == nil {
		o.byCluster = map[string]int{}
	}
	if o.byCluster[cluster]+by > o.limit {
		return false
	}
	if o.byCluster[cluster] += by; o.byCluster[cluster] == 0 {
		delete(o.byCluster, cluster)
	}
	return true
}

// record is a stream's audit line. It leaves out the query and a proxy's path, which may hold a tenant's secrets.
type record struct {
	metrics         metrics
	asked           route.Route
	from            string
	began           time.Time
	user            chan string
	cluster, target string
	code            int
	// elsewhere means that another replica writes the line.
	elsewhere bool
}

func (g *gateway) newRecord(r *http.Request, c caller, asked route.Route) *record {
	record := &record{metrics: g.metrics, asked: asked, from: r.RemoteAddr, began: time.Now(), user: make(chan string, 1)}
	// It is asked now, since the token may have expired when the stream ends.
	go func() { record.user <- c.name(context.WithoutCancel(r.Context()), asked.Workspace) }()
	return record
}

func (r *record) close() {
	if r.elsewhere {
		return
	}
	kind, duration := cmp.Or(r.asked.Subresource, r.asked.Resource.GroupResource().String()), time.Since(r.began).Round(time.Millisecond)
	r.metrics.ended.WithLabelValues(kind, strconv.Itoa(r.code)).Inc()
	go func() {
		klog.InfoS("Stream", "user", <-r.user, "from", r.from, "workspace", r.asked.Workspace, "cluster", r.cluster, "target", r.target,
			"namespace", r.asked.Namespace, "resource", r.asked.Resource.Resource, "name", r.asked.Name, "kind", kind,
			"code", r.code, "duration", duration)
	}()
}
