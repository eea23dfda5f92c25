package apiimporter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/internal/collection"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

const (
	defaultPollInterval = time.Minute
	// settleDelay turns a burst of watch events into one pass.
	settleDelay = 250 * time.Millisecond
)

var (
	passBackoff = retry.Backoff{First: 500 * time.Millisecond, Max: retry.MaxDelay}

	importsResource = apiresource.SchemeGroupVersion.WithResource("apiresourceimports")
	crdsResource    = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")
)

// Config describes an Importer.
type Config struct {
	// KCP and Cluster reach the two servers.
	KCP, Cluster kube.Client
	// Upstream and Downstream are used when those are unset. Upstream's Host ends in /clusters/<the target's logical cluster>.
	Upstream   *rest.Config
	Downstream *rest.Config
	Target     workload.Identity
	// Legacy is true for kcp v0.11.
	Legacy bool
	// Resources are names as people type them: plural, plural.group or Kind.group, in any case.
	Resources []string
	// PollInterval is how often built-in APIs are checked for changes. The default is a minute.
	PollInterval time.Duration
	// Report, if set, gets every current failure after each pass, also when there are none.
	// Failures are not logged here.
	Report func([]Failure)
}

// Offer is what the last whole pass found the cluster to serve, of the requested resources.
type Offer struct {
	Served []schema.GroupResource
	// Partial is true when some discovery failed, so that the cluster may serve more.
	Partial bool
}

// Importer keeps the APIResourceImports of one target up to date.
type Importer struct {
	config    Config
	requested []request
	wake      chan struct{}

	dialect dialect

	crds    collection.Of[apiextensionsv1.CustomResourceDefinition]
	imports collection.Of[apiresource.APIResourceImport]
	targets collection.Of[workload.SyncTarget]

	// Only the goroutine that runs the passes uses these.
	published             map[schema.GroupResource]publication
	crdCache, importCache *collection.Cache
	failedPasses          int

	mu    sync.Mutex
	extra []request
	offer *Offer
}

// New checks the configuration and returns an Importer. It sends no request.
func New(config Config) (*Importer, error) {
	if config.Target.Name == "" {
		return nil, errors.New("the API importer needs a target")
	}
	location := config.Target.Cluster
	if config.KCP.Transport == nil {
		location = "" // Upstream's Host names it.
	}
	kcp, kcpErr := config.KCP.OrREST(config.Upstream)
	cluster, clusterErr := config.Cluster.OrREST(config.Downstream)
	if err := cmp.Or(kcpErr, clusterErr); err != nil {
		return nil, fmt.Errorf("the API importer needs both servers: %w", err)
	}
	if config.PollInterval <= 0 {
		config.PollInterval = defaultPollInterval
	}
	if config.Report == nil {
		config.Report = func([]Failure) {}
	}
	upstream := resourcemapper.NewSilentRouter(resourcemapper.Upstream, kcp)
	downstream := resourcemapper.NewSilentRouter(resourcemapper.Downstream, cluster)
	return &Importer{
		config:    config,
		requested: parseRequests(config.Resources),
		wake:      make(chan struct{}, 1),
		dialect:   dialectOf(config),
		crds:      collection.Of[apiextensionsv1.CustomResourceDefinition]{Router: downstream, Ref: kube.Ref{Resource: crdsResource}},
		imports:   collection.Of[apiresource.APIResourceImport]{Router: upstream, Ref: kube.Ref{Cluster: location, Resource: importsResource}},
		targets:   collection.Of[workload.SyncTarget]{Router: upstream, Ref: kube.Ref{Cluster: location, Resource: workload.SyncTargets}},
		published: map[schema.GroupResource]publication{},
	}, nil
}

// SetExtraResources replaces the resources that are imported besides the
// configured ones: on kcp v0.11, those in the target's status.syncedResources.
func (i *Importer) SetExtraResources(resources []schema.GroupResource) {
	extra := make([]request, 0, len(resources))
	for _, resource := range resources {
		extra = append(extra, exactRequest(resource))
	}
	i.mu.Lock()
	changed := !slices.Equal(i.extra, extra)
	i.extra = extra
	i.mu.Unlock()
	if changed {
		i.trigger()
	}
}

// Offer returns nil until a pass has reached the cluster.
func (i *Importer) Offer() *Offer {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.offer
}

func (i *Importer) setOffer(resources []servedResource, failures []Failure) {
	offer := &Offer{Partial: slices.ContainsFunc(failures, func(f Failure) bool { return f.Reason == ReasonDiscoveryFailed })}
	for _, resource := range resources {
		if !slices.ContainsFunc(failures, func(f Failure) bool {
			return f.Resource == resource.groupResource().String() && (f.Reason == ReasonDiscoveryFailed || f.Reason == ReasonUnsupported)
		}) {
			offer.Served = append(offer.Served, resource.groupResource())
		}
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.offer = offer
}

func (i *Importer) requests() []request {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Concat(i.requested, i.extra)
}

// Run imports until ctx ends, and returns once its goroutines have. The imports stay.
func (i *Importer) Run(ctx context.Context) {
	defer i.crds.Router.Gates.Stop()
	defer i.imports.Router.Gates.Stop()
	i.crdCache = i.crds.NewCache(collection.CacheConfig{MetadataOnly: true, Changed: i.crdChanged})
	// The first list of imports starts the first pass.
	i.importCache = i.imports.NewCache(collection.CacheConfig{MetadataOnly: true, Changed: i.importChanged, HealthChanged: i.trigger})
	var watches sync.WaitGroup
	defer watches.Wait()
	watches.Go(func() { i.crdCache.Run(ctx) })
	watches.Go(func() { i.importCache.Run(ctx) })

	for delay := i.config.PollInterval; i.awaitWork(ctx, delay); {
		if errors.Is(i.importCache.Err(), collection.ErrNotListed) {
			continue // The list, or its failure, wakes us.
		}
		failures := i.pass(ctx)
		if ctx.Err() != nil {
			return
		}
		i.config.Report(failures)
		if delay = i.config.PollInterval; len(failures) > 0 {
			i.failedPasses++
			delay = min(delay, passBackoff.Delay(i.failedPasses, nil))
		} else {
			i.failedPasses = 0
		}
	}
}

// awaitWork returns false once ctx has ended.
func (i *Importer) awaitWork(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	case <-i.wake:
		// Discovery lags behind a new CRD, so the first retries must be quick again.
		i.failedPasses = 0
		retry.Sleep(ctx, settleDelay)
		i.drainWake()
	}
	return ctx.Err() == nil
}

func (i *Importer) drainWake() {
	select {
	case <-i.wake:
	default:
	}
}

func (i *Importer) trigger() {
	select {
	case i.wake <- struct{}{}:
	default:
	}
}

func (i *Importer) importChanged(change watch.Change) {
	if change.Old == nil || change.New != nil && importRevision(change.Old) == importRevision(change.New) {
		return
	}
	if _, ours := parseImportName(change.Old.Name, i.config.Target.Name); ours {
		i.trigger()
	}
}

func (i *Importer) crdChanged(change watch.Change) {
	resource := schema.ParseGroupResource(change.Latest().Name)
	if slices.ContainsFunc(i.requests(), func(r request) bool { return r.mayBeIn(resource.Group) }) {
		i.trigger()
	}
}
