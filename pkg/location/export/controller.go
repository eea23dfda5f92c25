package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"
	apis "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/internal/failure"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/typed"
)

const (
	discoveryTimeout = 10 * time.Second
	// settleDelay turns a burst of imports into one update of the export.
	settleDelay = 300 * time.Millisecond
	// wholeExport is the Resource of a Failure that concerns every API.
	wholeExport = "apiexports"
)

var (
	importsResource = apiresource.SchemeGroupVersion.WithResource("apiresourceimports")
	schemasResource = apis.SchemeGroupVersion.WithResource("apiresourceschemas")
)

// Config describes a Controller.
type Config struct {
	// Workspace's Host ends in /clusters/<the location's logical cluster>.
	Workspace *rest.Config
	// Report, if set, gets every current failure after each pass, also when there are none.
	// Failures are not logged here.
	Report func([]Failure)
}

// Controller maintains the schemas of a location's APIExport. One may run in a workspace at a time.
type Controller struct {
	config    Config
	client    dynamic.Interface
	metadata  dynamic.Interface
	discovery rest.Interface
}

// New returns a Controller. It sends no request.
func New(config Config) (*Controller, error) {
	if config.Workspace == nil {
		return nil, errors.New("the export controller needs a workspace")
	}
	if config.Report == nil {
		config.Report = func([]Failure) {}
	}
	c := &Controller{config: config}
	var clientErr, metadataErr, discoveryErr error
	c.client, clientErr = dynamic.NewForConfig(config.Workspace)
	c.metadata, metadataErr = typed.NewMetadataClient(config.Workspace)
	discoveryConfig := dynamic.ConfigFor(config.Workspace)
	discoveryConfig.AcceptContentTypes = runtime.ContentTypeJSON
	c.discovery, discoveryErr = rest.UnversionedRESTClientFor(discoveryConfig)
	if err := cmp.Or(clientErr, metadataErr, discoveryErr); err != nil {
		return nil, fmt.Errorf("client for the location workspace: %w", err)
	}
	return c, nil
}

// Run publishes until ctx ends, and returns once its goroutines have. It may
// be called again afterwards, as when a lease is won back.
func (c *Controller) Run(ctx context.Context) {
	exports, found := c.awaitExports(ctx)
	if !found {
		return
	}
	p := c.newPublisher(exports)
	var watches sync.WaitGroup
	defer watches.Wait()
	for _, cache := range p.caches() {
		watches.Go(func() { cache.Run(ctx) })
	}
	var retry <-chan time.Time
	for backoff := typed.Backoff(); p.awaitWork(ctx, retry); {
		failures, err := p.pass(ctx)
		if ctx.Err() != nil || errors.Is(err, errStale) {
			continue
		}
		if err != nil {
			failures = append(failures, failure.Of(wholeExport, err))
		}
		c.config.Report(failures)
		if slices.ContainsFunc(failures, func(f Failure) bool { return f.Reason == ReasonPublishFailed }) {
			retry = time.After(backoff.Step())
		} else {
			retry, backoff = nil, typed.Backoff()
		}
	}
}

func (c *Controller) awaitExports(ctx context.Context) (schema.GroupVersionResource, bool) {
	for backoff := typed.Backoff(); ; {
		exports, err := discoverExports(ctx, c.discovery)
		if err == nil || ctx.Err() != nil {
			return exports, err == nil
		}
		c.config.Report([]Failure{failure.Of(wholeExport, err)})
		sleep(ctx, backoff.Step())
	}
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}

// watchCache is a typed.Cache of any type.
type watchCache interface {
	Run(context.Context)
	Err() error
}

// publisher is the state of one Run.
type publisher struct {
	wake chan struct{}

	targets *typed.Cache[workload.SyncTarget]
	imports *typed.Cache[importSummary]
	exports *typed.Cache[apiExport]
	// schemaNames holds only metadata: schemas are large, and all earlier ones are kept.
	schemaNames *typed.Cache[metav1.PartialObjectMetadata]

	importClient typed.Client[apiresource.APIResourceImport]
	exportClient typed.Client[apiExport]
	schemaClient typed.Client[resourceSchema]

	outcomes map[schema.GroupResource]outcome
}

func (c *Controller) newPublisher(exports schema.GroupVersionResource) *publisher {
	p := &publisher{
		wake:         make(chan struct{}, 1),
		importClient: typed.NewClient[apiresource.APIResourceImport](c.client.Resource(importsResource)),
		exportClient: typed.NewClient[apiExport](c.client.Resource(exports)),
		schemaClient: typed.NewClient[resourceSchema](c.client.Resource(schemasResource)),
		outcomes:     map[schema.GroupResource]outcome{},
	}
	p.targets = typed.NewCache(typed.CacheConfig[workload.SyncTarget]{
		Resource: c.client.Resource(workload.SyncTargets), OnHealth: p.trigger,
		OnChange: func(before, after *workload.SyncTarget) {
			if before == nil || after == nil || isActive(before) != isActive(after) || before.UID != after.UID {
				p.trigger()
			}
		},
	})
	p.imports = typed.NewCache(typed.CacheConfig[importSummary]{
		Resource: c.client.Resource(importsResource), OnHealth: p.trigger, Trim: (*importSummary).digestSchema,
		OnChange: func(_, _ *importSummary) { p.trigger() },
	})
	p.exports = typed.NewCache(typed.CacheConfig[apiExport]{
		Resource: c.client.Resource(exports), Name: workload.ExportName, OnHealth: p.trigger,
		OnChange: func(_, _ *apiExport) { p.trigger() },
	})
	p.schemaNames = typed.NewCache(typed.CacheConfig[metav1.PartialObjectMetadata]{
		Resource: c.metadata.Resource(schemasResource), OnHealth: p.trigger,
		OnChange: func(_, _ *metav1.PartialObjectMetadata) { p.trigger() },
	})
	return p
}

func (p *publisher) caches() []watchCache {
	return []watchCache{p.targets, p.imports, p.exports, p.schemaNames}
}

func (p *publisher) trigger() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// awaitWork returns false once ctx has ended.
func (p *publisher) awaitWork(ctx context.Context, retry <-chan time.Time) bool {
	select {
	case <-ctx.Done():
	case <-retry:
	case <-p.wake:
		sleep(ctx, settleDelay)
	}
	select {
	case <-p.wake:
	default:
	}
	return ctx.Err() == nil
}
