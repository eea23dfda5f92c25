package resourcemapper

import (
	"context"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// The sides, as metrics label them.
const (
	Upstream   = "upstream"
	Downstream = "downstream"
)

// Router sends the requests about single objects to one server. It resolves
// each through the mapper, invalidates on a 404, and parks what keeps failing.
type Router struct {
	Client kube.Client
	Mapper *Mapper
	Gates  *retry.Gates
	side   string
	// virtual is true of a virtual workspace, whose discovery is the same for every workspace.
	virtual bool
}

// Request is one operation on a source or on its copy.
type Request struct {
	// Operation is a verb such as "read", for messages and for parking.
	Operation string
	Key       kube.Key
	// Version is preferred if it is served.
	Version string
	// WritesStatus is true if the request goes by the mapping's HasStatus.
	WritesStatus bool
}

// NewRouter returns a router that shows failing scopes on the board.
func NewRouter(side string, client kube.Client, board *health.Board) *Router {
	return newRouter(side, client, showOn(board, side))
}

// NewVirtualRouter is NewRouter for a virtual workspace. It asks for a workspace's own discovery only once a route has been missing there.
func NewVirtualRouter(client kube.Client, board *health.Board) *Router {
	r := newRouter(Upstream, client, pastBindingLag(showOn(board, Upstream)))
	r.virtual = true
	return r
}

// NewSilentRouter returns a router for a part that reports its failures itself.
func NewSilentRouter(side string, client kube.Client) *Router {
	return newRouter(side, client, func(retry.Scope, error) {})
}

func newRouter(side string, client kube.Client, report reporter) *Router {
	return &Router{Client: client, Mapper: New(side, client), Gates: retry.NewGates(side, report), side: side}
}

// Do resolves the request's API and calls send with the object's address in
// upstream names. It returns a *retry.Parked while that scope is failing.
func (r *Router) Do(ctx context.Context, req Request, send func(kube.Ref, Mapping) error) error {
	key := req.Key
	cluster := key.Cluster
	if r.side == Downstream {
		cluster = ""
	}
	scope := retry.Scope{Server: r.Client.URL, Cluster: key.Cluster, Resource: key.Resource, Operation: req.Operation}
	return r.Gates.Do(ctx, scope, key.Namespace+"/"+key.Name, func() error {
		mapping, err := r.resolve(ctx, cluster, req)
		if err != nil {
			return err
		}
		err = send(kube.Ref{Cluster: cluster, Resource: mapping.Resource, Namespace: key.Namespace, Name: key.Name}, mapping)
		if retry.Classify(err) == retry.RouteMissing {
			r.Mapper.doubt(cluster)
			r.Mapper.Invalidate(cluster, key.Resource.Group)
		}
		return err
	})
}

func (r *Router) resolve(ctx context.Context, cluster string, req Request) (Mapping, error) {
	if r.virtual && !r.Mapper.doubts(cluster) {
		// A status that should have gone to the subresource is dropped in silence, so no 404 would correct that mistake.
		mapping, err := r.Mapper.Resolve(ctx, kube.AllClusters, req.Key.Resource, req.Version)
		if err != nil || mapping.HasStatus || !req.WritesStatus {
			return mapping, err
		}
	}
	return r.Mapper.Resolve(ctx, cluster, req.Key.Resource, req.Version)
}

// DoAt is Do for an object whose address is known, so that no discovery is needed.
func (r *Router) DoAt(ctx context.Context, operation string, ref kube.Ref, send func() error) error {
	scope := retry.Scope{Server: r.Client.URL, Cluster: ref.Cluster, Resource: ref.Resource.GroupResource(), Operation: operation}
	return r.Gates.Do(ctx, scope, ref.Namespace+"/"+ref.Name, send)
}
