package apiimporter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/failure"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/apischema"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// publication is all that is remembered of a resource between passes: enough
// to tell that neither its source nor its imports have changed.
type publication struct {
	source  string
	fromCRD bool
	// revisions holds the revision of each import, by name.
	revisions map[string]string
	// refusal is a failure that will stand until the source changes.
	refusal error
}

// revisionOf changes whenever an object's spec does.
func revisionOf(object metav1.Object) string {
	return fmt.Sprintf("%s/%d", object.GetUID(), object.GetGeneration())
}

// importRevision also changes with the one annotation that is a part of an import's API.
func importRevision(imported metav1.Object) string {
	return revisionOf(imported) + "/" + imported.GetAnnotations()[apischema.AnnotationScale]
}

// pass holds what one round of importing has read.
type pass struct {
	*Importer
	discovery discovery
	openAPI   openAPI
	target    *workload.SyncTarget
}

// change is a resource whose imports must be compared with its drafts.
type change struct {
	resource schema.GroupResource
	drafts   []draft
	publication
}

func (i *Importer) pass(ctx context.Context) []Failure {
	cluster := i.crds.Router.Client
	p := &pass{Importer: i, discovery: discovery{cluster: cluster}, openAPI: openAPI{cluster: cluster}}
	if err := p.readUpstream(ctx); err != nil {
		return []Failure{failure.Of(importsResource.Resource, err)}
	}
	resources, failures := p.resolve(ctx)
	var changes []*change
	for _, resource := range resources {
		if c, err := p.prepare(ctx, resource); err != nil {
			failures = append(failures, failure.Of(resource.groupResource().String(), err))
		} else if c != nil {
			changes = append(changes, c)
		}
	}
	i.setOffer(resources, failures)
	// Writes follow each other closely, because kcp v0.11 exports whatever
	// imports it has at each moment, and withdraws the rest.
	for _, c := range retry.InTurn(changes, i.failedPasses) {
		if err := p.publish(ctx, c); err != nil {
			failures = append(failures, failure.Of(c.resource.String(), err))
		}
	}
	slices.SortStableFunc(failures, func(a, b Failure) int { return strings.Compare(a.Resource, b.Resource) })
	return slices.CompactFunc(failures, func(a, b Failure) bool { return a.Resource == b.Resource })
}

func (p *pass) servedByKCP(resource schema.GroupResource) bool {
	return kube.ServedByKCP(resource) || p.config.Legacy && resource == kube.LimitRanges
}

// resolve returns each requested resource once, without those that kcp has itself.
func (p *pass) resolve(ctx context.Context) (resources []servedResource, failures []Failure) {
	seen := map[schema.GroupResource]bool{}
	for _, r := range p.requests() {
		if p.servedByKCP(schema.GroupResource{Group: r.group, Resource: r.name}) {
			continue
		}
		resource, err := p.discovery.resolve(ctx, r)
		switch {
		case err != nil:
			failures = append(failures, failure.Of(r.text, err))
		case seen[resource.groupResource()] || p.servedByKCP(resource.groupResource()):
		case !slices.Contains(resource.Verbs, "watch"):
			failures = append(failures, failure.Of(r.text, failure.Errorf(ReasonUnsupported,
				"%s cannot be watched, so it cannot be synced: take it out of --resources", resource.groupResource())))
		default:
			seen[resource.groupResource()] = true
			resources = append(resources, resource)
		}
	}
	return resources, failures
}

func (p *pass) readUpstream(ctx context.Context) (err error) {
	if err := p.importCache.Err(); err != nil {
		return fmt.Errorf("watch APIResourceImports: %w", err)
	}
	if p.target, err = p.targets.Get(ctx, p.config.Target.Name); err != nil {
		return fmt.Errorf("get the SyncTarget: %w", err)
	}
	// kcp collects the imports of a deleted target as fast as they are made.
	if p.target.UID != p.config.Target.UID || p.target.DeletionTimestamp != nil {
		return errors.New("the SyncTarget was deleted: run `kubectl kcp workload sync` again and apply its manifest")
	}
	return nil
}

// prepare returns nil if nothing has changed since the resource was last published.
func (p *pass) prepare(ctx context.Context, resource servedResource) (*change, error) {
	name := resource.groupResource()
	last := p.published[name]
	if cached := p.crdCache.Get(name.String()); cached != nil && p.crdCache.Err() == nil && p.isCurrent(last, revisionOf(cached)) {
		return nil, last.refusal
	}
	crd, err := p.crd(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case crd == nil && last.fromCRD:
		// Discovery and OpenAPI still list a CRD for a moment after it is gone.
		return nil, failure.Errorf(ReasonUnsupported, "CRD %s was deleted: install it again, or take it out of --resources", name)
	case crd == nil:
		return p.prepareBuiltin(ctx, resource)
	case p.isCurrent(last, revisionOf(crd)):
		return nil, last.refusal
	}
	drafts, err := crdDrafts(crd, p.importedVersions(name), p.dialect)
	if err != nil {
		return nil, err
	}
	return &change{resource: name, drafts: drafts, publication: publication{source: revisionOf(crd), fromCRD: true}}, nil
}

// crd returns nil for a resource that no CRD defines.
func (p *pass) crd(ctx context.Context, resource schema.GroupResource) (*apiextensionsv1.CustomResourceDefinition, error) {
	if last, known := p.published[resource]; known && !last.fromCRD || !strings.Contains(resource.Group, ".") {
		return nil, nil
	}
	crd, err := p.crds.Get(ctx, resource.String())
	if err != nil && !retry.Gone(err, resource.String()) {
		return nil, failure.Errorf(ReasonDiscoveryFailed, "get CRD %s: %w", resource, err)
	}
	return crd, nil
}

func (p *pass) prepareBuiltin(ctx context.Context, preferred servedResource) (*change, error) {
	name := preferred.groupResource()
	resource, err := p.keepVersion(ctx, preferred)
	if err != nil {
		return nil, err
	}
	url, err := p.openAPI.url(ctx, resource.gv)
	if err != nil {
		return nil, err
	}
	rootCompute := p.dialect.rootCompute && fromRootCompute(p.target, name)
	source := fmt.Sprint(url, rootCompute)
	if last := p.published[name]; p.isCurrent(last, source) {
		return nil, last.refusal
	}
	doc, err := p.openAPI.document(ctx, url)
	if err != nil {
		return nil, err
	}
	d, err := builtinDraft(resource, doc, p.dialect)
	if err != nil {
		p.published[name] = publication{source: source, refusal: err}
		return nil, err
	}
	if rootCompute {
		fitRootCompute(d.schema, name)
	}
	return &change{resource: name, drafts: []draft{d}, publication: publication{source: source}}, nil
}

// keepVersion prefers the version that was imported before, since the versions
// of a built-in kind differ in ways that kcp cannot convert.
func (p *pass) keepVersion(ctx context.Context, preferred servedResource) (servedResource, error) {
	name := preferred.groupResource()
	imported := p.importedVersions(name)
	if len(imported) == 0 || slices.Contains(imported, preferred.gv.Version) {
		return preferred, nil
	}
	resource, err := p.discovery.lookup(ctx, exactRequest(name), name.WithVersion(imported[0]).GroupVersion())
	if err != nil {
		return servedResource{}, err
	}
	if resource == nil {
		return servedResource{}, errVersionGone(imported[0])
	}
	return *resource, nil
}

func (p *pass) importedVersions(resource schema.GroupResource) []string {
	versions := map[string]bool{}
	for _, object := range p.importCache.List() {
		if imported, ours := parseImportName(object.Name, p.config.Target.Name); ours && imported.GroupResource() == resource {
			versions[imported.Version] = true
		}
	}
	return slices.Sorted(maps.Keys(versions))
}

func (p *pass) isCurrent(last publication, source string) bool {
	for name, revision := range last.revisions {
		if cached := p.importCache.Get(name); cached == nil || importRevision(cached) != revision {
			return false
		}
	}
	return last.source == source
}
