package apiimporter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/failure"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/apischema"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// maxNamedFields keeps a message short enough for a condition.
const maxNamedFields = 5

// publish writes the imports of one resource. A version that can never be
// published holds up no other, and is not tried again until its source changes.
func (p *pass) publish(ctx context.Context, c *change) error {
	c.revisions = map[string]string{}
	for _, d := range c.drafts {
		stored, err := p.publishVersion(ctx, c, d)
		if err != nil && failure.ReasonOf(err) == ReasonPublishFailed {
			return err
		}
		c.refusal = errors.Join(c.refusal, err)
		if stored != nil {
			c.revisions[stored.Name] = importRevision(stored)
		}
	}
	p.published[c.resource] = c.publication
	return c.refusal
}

// publishVersion returns the stored import also when a change to it was refused.
func (p *pass) publishVersion(ctx context.Context, c *change, d draft) (*apiresource.APIResourceImport, error) {
	wanted, err := d.toImport(p.config.Target)
	if err != nil {
		return nil, err
	}
	stored, err := p.imports.Get(ctx, wanted.Name)
	if retry.Gone(err, wanted.Name) {
		if stored, err = p.imports.Create(ctx, wanted); err != nil {
			return nil, fmt.Errorf("create APIResourceImport %s: %w", wanted.Name, err)
		}
		logImport(ctx, wanted, d)
		return stored, nil
	}
	if err != nil {
		return nil, fmt.Errorf("get APIResourceImport %s: %w", wanted.Name, err)
	}
	if stored.Spec.Location != wanted.Spec.Location {
		return nil, fmt.Errorf("APIResourceImport %s belongs to target %q: rename one of the two targets", wanted.Name, stored.Spec.Location)
	}
	if !p.dialect.negotiates || fromRootCompute(p.target, c.resource) {
		return p.update(ctx, stored, wanted, d)
	}
	var refusal error
	if !isIncompatible(p.target, c) {
		wanted.Spec, refusal = compatibleSpec(stored.Spec, wanted.Spec)
	}
	if stored, err = p.updateAndRenegotiate(ctx, stored, wanted, d); err != nil {
		return nil, err
	}
	return stored, refusal
}

func (p *pass) update(
	ctx context.Context, stored, wanted *apiresource.APIResourceImport, d draft,
) (*apiresource.APIResourceImport, error) {
	next := stored.DeepCopy()
	next.Spec = wanted.Spec
	// An import that outlived its target would be collected with the old owner.
	if !slices.ContainsFunc(next.OwnerReferences, p.isTarget) {
		next.OwnerReferences = wanted.OwnerReferences
	}
	next.Annotations = maps.Clone(wanted.Annotations)
	maps.Copy(next.Annotations, stored.Annotations)
	delete(next.Annotations, apischema.AnnotationScale)
	if scale, found := wanted.Annotations[apischema.AnnotationScale]; found {
		next.Annotations[apischema.AnnotationScale] = scale
	}
	if sameSpec(stored.Spec, next.Spec) && apiequality.Semantic.DeepEqual(stored.ObjectMeta, next.ObjectMeta) {
		return stored, nil
	}
	stored, err := p.imports.Update(ctx, next)
	if err != nil {
		return nil, fmt.Errorf("update APIResourceImport %s: %w", next.Name, err)
	}
	logImport(ctx, next, d)
	return stored, nil
}

func (p *pass) isTarget(owner metav1.OwnerReference) bool { return owner.UID == p.config.Target.UID }

func logImport(ctx context.Context, written *apiresource.APIResourceImport, d draft) {
	logger := klog.FromContext(ctx).WithValues("import", written.Name)
	logger.V(2).Info("Imported API")
	if len(d.droppedRules) > 0 {
		logger.Info("Dropped validation rules that kcp v0.11 may not compile; the cluster still enforces them", "rules", d.droppedRules)
	}
}

// sameSpec compares schemas by content: the server reorders their JSON.
func sameSpec(a, b apiresource.APIResourceImportSpec) bool {
	if reflect.DeepEqual(a, b) {
		return true // Decoding the schemas is much of what a restart costs.
	}
	schemaA, errA := a.GetSchema()
	schemaB, errB := b.GetSchema()
	a.OpenAPIV3Schema, b.OpenAPIV3Schema = runtime.RawExtension{}, runtime.RawExtension{}
	return errA == nil && errB == nil && apiequality.Semantic.DeepEqual(a, b) && apischema.Equal(schemaA, schemaB)
}

func isIncompatible(target *workload.SyncTarget, c *change) bool {
	return slices.ContainsFunc(target.Status.SyncedResources, func(r workload.SyncedResource) bool {
		return r.GroupResource() == c.resource && r.State == workload.ResourceIncompatible
	})
}

// compatibleSpec returns the nearest to wanted that kcp v0.11 accepts in place
// of stored, and an error that names what it had to leave as it was.
func compatibleSpec(stored, wanted apiresource.APIResourceImportSpec) (apiresource.APIResourceImportSpec, error) {
	published, err := stored.GetSchema()
	if err != nil || apischema.Validate(published) != nil {
		return wanted, nil //nolint:nilerr // kcp never exported this schema, so nothing depends on it.
	}
	if stored.Scope != wanted.Scope {
		return stored, refuse([]string{fmt.Sprintf("the scope changed from %s to %s", stored.Scope, wanted.Scope)})
	}
	next, err := wanted.GetSchema()
	if err != nil {
		return stored, err
	}
	var w widening
	w.widen(nil, published, next)
	const status = apiresource.StatusSubResourceName
	if !w.grew && stored.SubResources.Contains(status) == wanted.SubResources.Contains(status) {
		return stored, refuse(w.refused)
	}
	if err := wanted.SetSchema(published); err != nil {
		return stored, err
	}
	return wanted, refuse(w.refused)
}

func refuse(changes []string) error {
	if len(changes) == 0 {
		return nil
	}
	slices.Sort(changes)
	if extra := len(changes) - maxNamedFields; extra > 0 {
		changes = append(changes[:maxNamedFields], fmt.Sprintf("and %d more", extra))
	}
	return failure.Errorf(ReasonIncompatible,
		"kcp keeps the earlier schema where the cluster's would lose data (%s): undo that change in the cluster",
		strings.Join(changes, "; "))
}
