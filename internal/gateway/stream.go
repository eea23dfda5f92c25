package gateway

import (
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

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
	record.cluster, record.target = asked.Workspace, way.key
	if r.Header.Del(headerFrom); !way.local {
		r.Header.Set(headerFrom, r.RemoteAddr)
	} else if asked.Subresource != "" || route.Watches(r.URL.Query()) {
		release, err := g.admit(asked.Workspace)
		if err != nil {
			fail(err)
			return
		}
		defer release()
	}
	route.Hop{
		URL: way.URL + asked.Path(), Transport: way.Transport,
		Edit: func(answer *http.Response) error {
			record.code, record.elsewhere = answer.StatusCode, !way.local
			return nil
		},
		Failed: func(err error) { fail(fmt.Errorf("the connection to the cluster broke; try again: %w", err)) },
	}.Forward(w, r)
}

// prepare checks the caller and finds the way. It turns the route's workspace into a logical cluster.
func (g *gateway) prepare(r *http.Request, c caller, asked *route.Route, key string) (way, error) {
	if err := c.mayAsk(r, *asked); err != nil {
		return way{}, err
	}
	if key != "" {
		if !isClusterName(asked.Workspace) {
			return way{}, apierrors.NewBadRequest("a replica must name the workspace by its logical cluster")
		}
		return g.ownWayTo(key)
	}
	found, err := c.locate(r, *asked)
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
