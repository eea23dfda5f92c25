package export

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/collection"
	"github.com/syncer/syncer/internal/failure"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// errStale ends a pass that a watch event is about to start again.
var errStale = errors.New("the caches are behind")

// inputs is what the caches say about one resource.
type inputs struct {
	targets []string
	imports []importSummary
	// listed is the schema that the export names, if any.
	listed string
	// history holds the schemas made earlier.
	history []*kube.Object
}

// outcome is the schema that some inputs led to. It saves deciding again while they stay the same.
type outcome struct {
	fingerprint string
	schema      string
	// refusal is why the schema is not all that the targets serve.
	refusal error
}

func (in inputs) fingerprint() string {
	parts := slices.Clone(in.targets)
	for _, imported := range in.imports {
		parts = append(parts, imported.Target, imported.Digest)
	}
	return strings.Join(parts, "\n")
}

func (in inputs) hasSchema(name string) bool {
	return slices.ContainsFunc(in.history, func(s *kube.Object) bool { return s.Name == name })
}

// pass returns the failures of single APIs, and apart from them one that concerns all.
func (p *publisher) pass(ctx context.Context) ([]Failure, error) {
	export, err := p.currentExport()
	if err != nil {
		return nil, err
	}
	listed, err := export.schemas()
	if err != nil {
		return nil, err
	}
	all := p.gather(listed)
	var failures []Failure
	var changed []string
	for _, resource := range retry.InTurn(slices.SortedFunc(maps.Keys(all), compareResources), p.failedPasses) {
		name, err := p.schemaFor(ctx, resource, *all[resource])
		if err != nil {
			failures = append(failures, failure.Of(resource.String(), err))
		}
		if name != "" && name != listed[resource] {
			changed = append(changed, name)
		}
	}
	slices.SortFunc(failures, func(a, b Failure) int { return strings.Compare(a.Resource, b.Resource) })
	return failures, p.list(ctx, export, changed)
}

func compareResources(a, b schema.GroupResource) int { return strings.Compare(a.String(), b.String()) }

func (p *publisher) currentExport() (*apiExport, error) {
	listing := false
	for _, cache := range p.caches() {
		if err := cache.Err(); errors.Is(err, collection.ErrNotListed) {
			listing = true
		} else if err != nil {
			return nil, fmt.Errorf("watch the location workspace: %w", err)
		}
	}
	if listing {
		return nil, errStale
	}
	export := p.exportCache.Get(workload.ExportName)
	if export == nil {
		return nil, fmt.Errorf("the APIExport %q is missing: run `kubectl kcp workload sync` again to restore it", workload.ExportName)
	}
	return kube.As[apiExport](export)
}

// gather includes resources that only an earlier schema knows of, since tenants may hold objects of them.
func (p *publisher) gather(listed map[schema.GroupResource]string) map[schema.GroupResource]*inputs {
	var targets []string
	for _, target := range p.targetCache.List() {
		if isActive(target) {
			targets = append(targets, target.Name)
		}
	}
	all := map[schema.GroupResource]*inputs{}
	of := func(resource schema.GroupResource) *inputs {
		if all[resource] == nil {
			all[resource] = &inputs{targets: targets, listed: listed[resource]}
		}
		return all[resource]
	}
	for _, cached := range p.importCache.List() {
		if imported := summaryOf(cached); slices.Contains(targets, imported.Target) {
			in := of(imported.Resource)
			in.imports = append(in.imports, imported)
		}
	}
	for _, stored := range p.schemaCache.List() {
		if strings.HasPrefix(stored.Name, schemaPrefix) || stored.Name == listed[schemaResource(stored.Name)] {
			in := of(schemaResource(stored.Name))
			in.history = append(in.history, stored)
		}
	}
	return all
}

// schemaFor returns the name of the schema to export, if any, which it has
// created if need be. An error beside a name is a change that was refused.
func (p *publisher) schemaFor(ctx context.Context, resource schema.GroupResource, in inputs) (string, error) {
	last, known := p.outcomes[resource]
	if known && last.fingerprint == in.fingerprint() && last.schema == in.listed && (in.listed == "" || in.hasSchema(in.listed)) {
		return last.schema, last.refusal
	}
	o, base, err := p.loadOffer(ctx, in)
	if err != nil {
		return "", err
	}
	result := outcome{fingerprint: in.fingerprint(), schema: base.name}
	var next *api
	if next, result.refusal = o.plan(); next != nil && next != o.exported {
		name, err := p.store(ctx, next, in, base.revision+1)
		switch {
		case err == nil:
			result.schema = name
		case failure.ReasonOf(err) == ReasonPublishFailed:
			return base.name, err
		default:
			result.refusal = err
		}
	}
	p.outcomes[resource] = result
	return result.schema, result.refusal
}

// loadOffer reads the schemas that the caches leave out.
func (p *publisher) loadOffer(ctx context.Context, in inputs) (offer, ancestor, error) {
	o := offer{targets: in.targets, imports: map[string][]*apiresource.APIResourceImport{}}
	byDigest := map[string]*apiresource.APIResourceImport{}
	for _, summary := range in.imports {
		if byDigest[summary.Digest] == nil {
			imported, err := p.imports.Get(ctx, summary.Name)
			if err != nil {
				return offer{}, ancestor{}, fmt.Errorf("get APIResourceImport %s: %w", summary.Name, err)
			}
			byDigest[summary.Digest] = imported
		}
		o.imports[summary.Target] = append(o.imports[summary.Target], byDigest[summary.Digest])
	}
	base, exported, err := p.loadAncestor(ctx, in)
	o.exported = exported
	return o, base, err
}

func (p *publisher) list(ctx context.Context, export *apiExport, schemas []string) error {
	if listed, err := export.resources(); err != nil || len(schemas) == 0 && sameOrder(listed, p.conflicts.putLast(listed)) {
		return err
	}
	// The cache leaves out some metadata, which an update must not drop.
	whole, err := p.exports.Get(ctx, export.Name)
	switch {
	case err != nil:
		return fmt.Errorf("get the APIExport: %w", err)
	case whole.ResourceVersion != export.ResourceVersion:
		return errStale
	}
	next, err := whole.withSchemas(schemas, p.conflicts.putLast)
	if err != nil {
		return err
	}
	switch _, err := p.exports.Update(ctx, next); {
	case apierrors.IsConflict(err):
		return errStale
	case err != nil:
		return fmt.Errorf("update the APIExport: %w", err)
	}
	klog.FromContext(ctx).V(2).Info("Exported APIs", "schemas", schemas)
	return nil
}
