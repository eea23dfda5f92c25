package gateway

import (
	"context"
	"net/http"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/internal/tunnel"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// recheckInterval is how long a tunnel can outlive its syncer's rights.
const recheckInterval = time.Minute

// tunnels holds this replica's, by the target's key.
type tunnels struct{ byKey sync.Map }

func (t *tunnels) get(key string) *tunnel.Tunnel {
	found, _ := t.byKey.Load(key)
	held, _ := found.(*tunnel.Tunnel)
	return held
}

// add closes the target's older tunnel, which is a former leader's or has gone silent.
func (t *tunnels) add(key string, added *tunnel.Tunnel) (remove func()) {
	if older, replaced := t.byKey.Swap(key, added); replaced {
		older.(*tunnel.Tunnel).Close()
	}
	return func() {
		t.byKey.CompareAndDelete(key, added)
		added.Close()
	}
}

func (t *tunnels) closeAll() {
	var closing sync.WaitGroup // A stalled one takes seconds.
	for _, held := range t.byKey.Range {
		closing.Go(func() { held.(*tunnel.Tunnel).Close() })
	}
	closing.Wait()
}

// acceptTunnel serves a syncer for as long as kcp says that it is that target's.
func (g *gateway) acceptTunnel(w http.ResponseWriter, r *http.Request) {
	target, syncer := workload.Identity{Cluster: r.PathValue("cluster"), Name: r.PathValue("name")}, g.callerOf(r)
	if err := syncer.speaksFor(r.Context(), target); err != nil {
		route.Fail(w, err)
		return
	}
	accepted, err := tunnel.Accept(w, r)
	if err != nil {
		route.Fail(w, apierrors.NewBadRequest(err.Error()))
		return
	}
	defer g.tunnels.add(target.Key(), accepted)()
	g.metrics.tunnels.Inc()
	defer g.metrics.tunnels.Dec()
	log := klog.Background().WithValues("location", target.Cluster, "target", target.Name, "key", target.Key())
	log.Info("A syncer has connected", "from", r.RemoteAddr)
	for {
		select {
		case <-accepted.Closed():
			log.Info("A syncer's tunnel has closed")
			return
		case <-time.After(recheckInterval):
		}
		// An outage of kcp ends no stream.
		if err := syncer.speaksFor(context.WithoutCancel(r.Context()), target); apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) {
			log.Info("Closing the tunnel of a syncer that has lost its rights", "reason", err)
			return
		}
	}
}

// speaksFor asks for the one right that each syncer has for its own target alone.
func (c caller) speaksFor(ctx context.Context, target workload.Identity) error {
	// A colon in either could make the key of another target.
	if !isClusterName(target.Cluster) || len(validation.IsDNS1123Subdomain(target.Name)) > 0 {
		return apierrors.NewBadRequest("a tunnel is for a logical cluster's name and a SyncTarget's")
	}
	return c.may(ctx, target.Cluster, authorizationv1.ResourceAttributes{
		Verb: "get", Group: workload.SyncTargets.Group, Resource: workload.SyncTargets.Resource, Subresource: "tunnel", Name: target.Name,
	})
}
