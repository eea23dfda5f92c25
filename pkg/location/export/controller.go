package export

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"
	apis "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/internal/collection"
	"github.com/syncer/syncer/internal/failure"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

const (
	// settleDelay turns a burst of imports into one update of the export.
	settleDelay = 300 * time.Millisecond
	// wholeExport is the Resource of a Failure that concerns every API.
	wholeExport = "apiexports"
)

var (
	passBackoff = retry.Backoff{First: 500 * time.Millisecond, Max: retry.MaxDelay}

	importsResource = apiresource.SchemeGroupVersion.WithResource("apiresourceimports")
	schemasResource = apis.SchemeGroupVersion.WithResource("apiresourceschemas")
)

// Config describes a Controller.
type Config struct {
	// Client reaches kcp, and Location is the logical cluster of the location's workspace.
	Client   kube.Client
	Location string
	// Workspace is used when Client is unset. Its Host ends in /clusters/<the location's logical cluster>.
	Workspace *rest.Config
	// Report, if set, gets every current failure after each pass, also when there are none.
	// Failures are not logged here.
	Report func([]Failure)
}

// Controller maintains the schemas of a location's APIExport. One may run in a workspace at a time.
type Controller struct {
	config    Config
	conflicts *conflicts
	// wake asks for a pass.
	wake chan struct{}
}

// New returns a Controller. It sends no request.
func New(config Config) (*Controller, error) {
	var err error
	if config.Client, err = config.Client.OrREST(config.Workspace); err != nil {
		return nil, fmt.Errorf("the export controller needs a workspace: %w", err)
	}
	if config.Report == nil {
		config.Report = func([]Failure) {}
	}
	return &Controller{config: config, conflicts: &conflicts{resources: map[schema.GroupResource]bool{}}, wake: make(chan struct{}, 1)}, nil
}

// NoteBinding takes a tenant's APIBinding to the export, whenever that changes.
func (c *Controller) NoteBinding(binding *kube.Object) {
	if c.conflicts.note(binding) {
		signal(c.wake)
	}
}

// Run publishes until ctx ends, and returns once its goroutines have. It may
// be called again afterwards, as when a lease is won back.
func (c *Controller) Run(ctx context.Context) {
	exports, found := c.awaitExports(ctx)
	if !found {
		return
	}
	router := resourcemapper.NewSilentRouter(resourcemapper.Upstream, c.config.Client)
	defer router.Gates.Stop()
	p := newPublisher(router, c.config.Location, exports)
	p.wake, p.conflicts = c.wake, c.conflicts
	var watches sync.WaitGroup
	defer watches.Wait()
	for _, cache := range p.caches() {
		watches.Go(func() { cache.Run(ctx) })
	}
	var again <-chan time.Time
	for p.awaitWork(ctx, again) {
		failures, err := p.pass(ctx)
		if ctx.Err() != nil || errors.Is(err, errStale) {
			continue
		}
		if err != nil {
			failures = append(failures, failure.Of(wholeExport, err))
		}
		c.config.Report(failures)
		if slices.ContainsFunc(failures, func(f Failure) bool { return f.Reason == ReasonPublishFailed }) {
			p.failedPasses++
			again = time.After(passBackoff.Delay(p.failedPasses, err))
		} else {
			again, p.failedPasses = nil, 0
		}
	}
}

func (c *Controller) awaitExports(ctx context.Context) (schema.GroupVersionResource, bool) {
	for failures := 1; ; failures++ {
		exports, err := discoverExports(ctx, c.config.Client, c.config.Location)
		if err == nil || ctx.Err() != nil {
			return exports, err == nil
		}
		c.config.Report([]Failure{failure.Of(wholeExport, err)})
		retry.Sleep(ctx, passBackoff.Delay(failures, err))
	}
}

// publisher is the state of one Run.
type publisher struct {
	conflicts *conflicts
	wake      chan struct{}

	imports collection.Of[apiresource.APIResourceImport]
	exports collection.Of[apiExport]
	schemas collection.Of[resourceSchema]

	// The caches hold no schema: schemas are large, and all earlier ones are kept.
	targetCache, importCache, exportCache, schemaCache *collection.Cache

	outcomes     map[schema.GroupResource]outcome
	failedPasses int
}

func newPublisher(router *resourcemapper.Router, location string, exports schema.GroupVersionResource) *publisher {
	at := func(resource schema.GroupVersionResource) kube.Ref {
		return kube.Ref{Cluster: location, Resource: resource}
	}
	p := &publisher{
		imports:  collection.Of[apiresource.APIResourceImport]{Router: router, Ref: at(importsResource)},
		exports:  collection.Of[apiExport]{Router: router, Ref: at(exports)},
		schemas:  collection.Of[resourceSchema]{Router: router, Ref: at(schemasResource)},
		outcomes: map[schema.GroupResource]outcome{},
	}
	changed := func(watch.Change) { p.trigger() }
	p.targetCache = collection.Of[workload.SyncTarget]{Router: router, Ref: at(workload.SyncTargets)}.NewCache(collection.CacheConfig{
		Changed: p.targetChanged, HealthChanged: p.trigger,
	})
	p.importCache = p.imports.NewCache(collection.CacheConfig{Trim: summarize, Changed: changed, HealthChanged: p.trigger})
	p.exportCache = p.exports.NewCache(collection.CacheConfig{Name: workload.ExportName, Changed: changed, HealthChanged: p.trigger})
	p.schemaCache = p.schemas.NewCache(collection.CacheConfig{MetadataOnly: true, Changed: changed, HealthChanged: p.trigger})
	return p
}

func (p *publisher) caches() []*collection.Cache {
	return []*collection.Cache{p.targetCache, p.importCache, p.exportCache, p.schemaCache}
}

// targetChanged ignores heartbeats.
func (p *publisher) targetChanged(change watch.Change) {
	if change.Old == nil || change.New == nil || isActive(change.Old) != isActive(change.New) || change.Old.UID != change.New.UID {
		p.trigger()
	}
}

func (p *publisher) trigger() { signal(p.wake) }

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// awaitWork returns false once ctx has ended.
func (p *publisher) awaitWork(ctx context.Context, again <-chan time.Time) bool {
	select {
	case <-ctx.Done():
	case <-again:
	case <-p.wake:
		retry.Sleep(ctx, settleDelay)
	}
	select {
	case <-p.wake:
	default:
	}
	return ctx.Err() == nil
}
