// Package testrig runs the syncer's parts in unit tests: between two API servers
// in memory, and on the fake clock of testing/synctest, so that waits take no time.
package testrig

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/seal"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/target"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
	"github.com/syncer/syncer/pkg/syncer/upstream/apiexport"
	"github.com/syncer/syncer/pkg/syncer/upstream/tmc"
)

// The names in a new rig.
const (
	Location, Tenant = "location", "tenant"
	// OwnNamespace is the syncer's, in the cluster.
	OwnNamespace = "syncer"
	// RemovalGrace is that of kcp v0.11.
	RemovalGrace = 2 * time.Minute

	shardURL = "https://kcp.test/services/shard"
)

// The objects in a new rig's kcp. Shop is a namespace that is placed on West.
var (
	West    = kube.Key{Resource: workload.SyncTargets.GroupResource(), Cluster: Location, Name: "west"}
	East    = kube.Key{Resource: workload.SyncTargets.GroupResource(), Cluster: Location, Name: "east"}
	Export  = kube.Key{Resource: Exports, Cluster: Location, Name: workload.ExportName}
	Binding = kube.Key{Resource: kube.APIBindings, Cluster: Tenant, Name: workload.ExportName}
	Shop    = kube.Key{Resource: kube.Namespaces, Cluster: Tenant, Name: "shop"}
)

// InShop returns the key of a source.
func InShop(resource schema.GroupResource, name string) kube.Key {
	return kube.Key{Resource: resource, Cluster: Tenant, Namespace: Shop.Name, Name: name}
}

// Part makes a controller from a rig's caches, and returns its Run.
type Part func(*Rig) func(context.Context)

// Rig is the syncer of West.
type Rig struct {
	*testing.T
	KCP, Cluster *Server
	ID           workload.Identity

	// Start makes these anew.
	Board    *health.Board
	Monitor  *target.Monitor
	Sources  *upstream.Sources
	Copies   *downstream.Cluster
	Upstream generation.Generation

	newUpstream func() generation.Generation
	stop        func()
}

func run(t *testing.T, seed, test func(*Rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &Rig{T: t, KCP: NewServer(), Cluster: NewServer(), stop: func() {}}
		defer func() { r.stop() }()
		for _, key := range []kube.Key{West, East, Shop} {
			r.KCP.Put(key, "{}")
		}
		r.KCP.Put(InShop(kube.ServiceAccounts, "default"), "automountServiceAccountToken: false")
		r.Cluster.Put(kube.Key{Resource: kube.Namespaces, Name: OwnNamespace}, "{}")
		r.ID = r.identity(West)
		seed(r)
		test(r)
	})
}

// OnCurrent runs a test against a kcp that exports Services, Pods, claims, StatefulSets and Widgets.
func OnCurrent(t *testing.T, test func(*Rig)) {
	run(t, func(r *Rig) {
		r.KCP.Put(Export, `spec: {latestResourceSchemas:
  [v.services.core, v.pods.core, v.persistentvolumeclaims.core, v.statefulsets.apps, v.widgets.example.com]}`)
		r.KCP.Put(Export.Sibling(EndpointSlices, Export.Name), "status: {endpoints: [{url: '"+shardURL+"'}]}")
		r.Accept("namespaces", "configmaps", "secrets", "serviceaccounts")
		r.Place(Shop, West, 10)
		r.newUpstream = func() generation.Generation {
			return apiexport.New(apiexport.Config{
				Client: r.kcpClient(), Identity: r.ID, Sources: r.Sources, Cluster: r.Copies, Target: r.Monitor, Board: r.Board, MayRecord: true,
			})
		}
	}, test)
}

// OnV011 runs a test against a kcp v0.11 that has accepted Services and claims, and found West ready long ago.
func OnV011(t *testing.T, test func(*Rig)) {
	run(t, func(r *Rig) {
		r.KCP.Put(West, `status: {virtualWorkspaces: [{syncerURL: '`+shardURL+`'}],
  conditions: [{type: Ready, status: "True", lastTransitionTime: "1999-01-01T00:00:00Z"}],
  syncedResources: [{resource: services, versions: [v1], state: Accepted}, {resource: persistentvolumeclaims, versions: [v1], state: Accepted}]}`)
		r.newUpstream = func() generation.Generation {
			return tmc.New(tmc.Config{Sources: r.Sources, Cluster: r.Copies, Target: r.Monitor, Board: r.Board, RemovalGrace: RemovalGrace})
		}
	}, test)
}

// OnBoth runs a test on each generation.
func OnBoth(t *testing.T, test func(*Rig)) {
	t.Run("current", func(t *testing.T) { OnCurrent(t, test) })
	t.Run("v0.11", func(t *testing.T) { OnV011(t, test) })
}

func (r *Rig) identity(key kube.Key) workload.Identity {
	return workload.Identity{Cluster: Location, Name: key.Name, UID: r.KCP.Get(key).UID}
}

func (r *Rig) kcpClient() kube.Client { return kube.Client{URL: "https://kcp.test", Transport: r.KCP} }

// ClusterClient reaches the cluster.
func (r *Rig) ClusterClient() kube.Client {
	return kube.Client{URL: "https://cluster.test", Transport: r.Cluster}
}

// Accept has the tenant accept exactly these claims.
func (r *Rig) Accept(resources ...string) {
	claims := "[{state: Accepted, all: true, resource: " + strings.Join(resources, "}, {state: Accepted, all: true, resource: ") + "}]"
	r.KCP.Put(Binding, fmt.Sprintf("{spec: {permissionClaims: %s}, status: {appliedPermissionClaims: %[1]s, apiExportClusterName: location}}", claims))
}

// Placement returns what the placer would write to give a namespace to a target.
func (r *Rig) Placement(namespace, on kube.Key, serial int64) workload.Placement {
	id, uid := r.identity(on), r.KCP.Get(namespace).UID
	return seal.Sign(workload.Placement{Target: new(id.Grant(Tenant, uid)), Serial: serial}, seal.Namespace{Cluster: Tenant, UID: uid}, id)
}

// Place writes a Placement.
func (r *Rig) Place(namespace, on kube.Key, serial int64) {
	r.KCP.Annotate(namespace, r.ID.PlacementAnnotation(), r.Placement(namespace, on, serial).String())
}

// RegisterAgain gives West a new UID, and so its namespaces new names unless it adopts the old ones.
func (r *Rig) RegisterAgain() {
	r.KCP.Lose(West)
	r.KCP.Put(West, "{}")
	r.ID = r.identity(West)
	r.Place(Shop, West, 20)
}

// Start starts a syncer with empty caches, in the place of any that runs, and gives it a few seconds.
func (r *Rig) Start(parts ...Part) {
	r.stop()
	ctx, cancel := context.WithCancel(klog.NewContext(r.Context(), logr.Discard()))
	var running sync.WaitGroup
	r.stop = func() {
		cancel()
		running.Wait()
	}
	r.Board = health.NewBoard(logr.Discard())
	r.Monitor = must(target.Await(ctx, target.Config{Client: r.kcpClient(), Identity: r.ID, Board: r.Board, HeartbeatInterval: time.Hour}))
	r.Sources = upstream.NewSources(r.kcpClient(), r.Board)
	r.Copies = downstream.New(downstream.Config{Client: r.ClusterClient(), Identity: r.ID, Board: r.Board})
	r.Copies.WatchClaims(nil)
	r.Sources.OnAPI(func(resource schema.GroupResource) {
		if api, ok := r.Sources.API(resource); ok && api.Copied {
			r.Copies.Watch(resource, api.Version)
		}
	})
	r.Upstream = r.newUpstream()
	runs := []func(context.Context){r.Monitor.Run, r.Copies.Run, r.Upstream.Run}
	for _, part := range parts {
		runs = append(runs, part(r))
	}
	for _, run := range runs {
		running.Go(func() { run(ctx) })
	}
	r.Pass(10 * time.Second)
}

// Stop stops the syncer.
func (r *Rig) Stop() { r.stop() }

// Pass lets time go by, and everything come to rest.
func (r *Rig) Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// CopyKey returns where the cluster has a source's copy, or a namespace's.
func (r *Rig) CopyKey(key kube.Key) kube.Key {
	locator := workload.Locator{SyncTarget: r.ID, Cluster: key.Cluster, Namespace: key.Home().Name}
	if key.Resource == kube.Namespaces {
		return kube.Key{Resource: key.Resource, Name: locator.DownstreamNamespace()}
	}
	copied := kube.Key{Resource: key.Resource, Name: translate.CopyName(key.Resource, key.Name)}
	if key.Namespace != "" {
		copied.Namespace = locator.DownstreamNamespace()
	}
	return copied
}

// Copy returns a source's copy, or nil.
func (r *Rig) Copy(key kube.Key) *kube.Object { return r.Cluster.Get(r.CopyKey(key)) }

// Issues returns everything that the board says.
func (r *Rig) Issues() (text string) {
	for _, issue := range r.Board.Issues() {
		text += issue.Message + "\n" + issue.Full + "\n"
	}
	return text
}

// Require ends the test unless something holds.
func (r *Rig) Require(holds bool, format string, args ...any) {
	r.Helper()
	if !holds {
		r.Fatalf(format+"\nThe board says:\n%s", append(args, r.Issues())...)
	}
}
