package apiimporter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/typed"
)

const (
	defaultPollInterval = time.Minute
	// settleDelay turns a burst of watch events into one pass.
	settleDelay = 250 * time.Millisecond
)

var (
	importsResource = apiresource.SchemeGroupVersion.WithResource("apiresourceimports")
	crdsResource    = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")
)

// Config describes an Importer.
type Config struct {
	// Upstream's Host ends in /clusters/<the target's logical cluster>.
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

	cluster     *clusterAPI
	crds        typed.Client[apiextensionsv1.CustomResourceDefinition]
	imports     typed.Client[apiresource.APIResourceImport]
	targets     typed.Client[workload.SyncTarget]
	crdCache    *typed.Cache[metav1.PartialObjectMetadata]
	importCache *typed.Cache[metav1.PartialObjectMetadata]

	// Only the goroutine that runs the passes uses this.
	published map[schema.GroupResource]publication

	mu    sync.Mutex
	extra []request
	offer *Offer
}

// New checks the configuration and returns an Importer. It sends no request.
func New(config Config) (*Importer, error) {
	if config.Upstream == nil || config.Downstream == nil || config.Target.Name == "" {
		return nil, errors.New("the API importer needs both servers and a target")
	}
	if config.PollInterval <= 0 {
		config.PollInterval = defaultPollInterval
	}
	if config.Report == nil {
		config.Report = func([]Failure) {}
	}
	i := &Importer{
		config:    config,
		requested: parseRequests(config.Resources),
		wake:      make(chan struct{}, 1),
		published: map[schema.GroupResource]publication{},
	}
	if err := i.connectUpstream(); err != nil {
		return nil, fmt.Errorf("client for kcp: %w", err)
	}
	if err := i.connectDownstream(); err != nil {
		return nil, fmt.Errorf("client for the cluster: %w", err)
	}
	return i, nil
}

func (i *Importer) connectUpstream() error {
	client, err := dynamic.NewForConfig(i.config.Upstream)
	if err != nil {
		return err
	}
	metadata, err := typed.NewMetadataClient(i.config.Upstream)
	if err != nil {
		return err
	}
	i.imports = typed.NewClient[apiresource.APIResourceImport](client.Resource(importsResource))
	i.targets = typed.NewClient[workload.SyncTarget](client.Resource(workload.SyncTargets))
	// The first list of imports starts the first pass.
	i.importCache = typed.NewCache(typed.CacheConfig[metav1.PartialObjectMetadata]{
		Resource: metadata.Resource(importsResource), Trim: trim, OnChange: i.importChanged, OnHealth: i.trigger,
	})
	return nil
}

func (i *Importer) connectDownstream() error {
	client, err := dynamic.NewForConfig(i.config.Downstream)
	if err != nil {
		return err
	}
	metadata, err := typed.NewMetadataClient(i.config.Downstream)
	if err != nil {
		return err
	}
	i.crds = typed.NewClient[apiextensionsv1.CustomResourceDefinition](client.Resource(crdsResource))
	i.crdCache = typed.NewCache(typed.CacheConfig[metav1.PartialObjectMetadata]{
		Resource: metadata.Resource(crdsResource), Trim: trim, OnChange: i.crdChanged,
	})
	i.cluster, err = newClusterAPI(i.config.Downstream)
	return err
}

// trim drops annotations, where kubectl keeps a copy of a CRD's whole schema.
func trim(object *metav1.PartialObjectMetadata) { object.Annotations, object.Labels = nil, nil }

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
	// An earlier Run leaves a signal behind, but the first pass must wait for the list of imports.
	i.drainWake()
	var watches sync.WaitGroup
	defer watches.Wait()
	watches.Go(func() { i.crdCache.Run(ctx) })
	watches.Go(func() { i.importCache.Run(ctx) })

	backoff := typed.Backoff()
	for delay := i.config.PollInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		case <-i.wake:
			// Discovery lags behind a new CRD, so the first retries must be quick again.
			backoff = typed.Backoff()
			i.settle(ctx)
		}
		if errors.Is(i.importCache.Err(), typed.ErrNotListed) {
			continue // The list, or its failure, wakes us.
		}
		failures := i.pass(ctx)
		if ctx.Err() != nil {
			return
		}
		i.config.Report(failures)
		if delay = i.config.PollInterval; len(failures) > 0 {
			delay = min(delay, backoff.Step())
		} else {
			backoff = typed.Backoff()
		}
	}
}

func (i *Importer) settle(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(settleDelay):
	}
	i.drainWake()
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

func (i *Importer) importChanged(before, after *metav1.PartialObjectMetadata) {
	if before == nil || after != nil && revisionOf(before) == revisionOf(after) {
		return
	}
	if _, ours := parseImportName(before.Name, i.config.Target.Name); ours {
		i.trigger()
	}
}

func (i *Importer) crdChanged(before, after *metav1.PartialObjectMetadata) {
	if before != nil && after != nil && before.ResourceVersion == after.ResourceVersion {
		return
	}
	if after == nil {
		after = before
	}
	resource := schema.ParseGroupResource(after.Name)
	if slices.ContainsFunc(i.requests(), func(r request) bool { return r.mayBeIn(resource.Group) }) {
		i.trigger()
	}
}
