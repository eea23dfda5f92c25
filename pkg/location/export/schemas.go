package export

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/failure"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apischema"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

const (
	// annotationRevision orders the schemas of one resource. Creation times
	// cannot: several may be made within a second.
	annotationRevision = "workload.kcp.io/revision"
	// annotationDroppedRules lists the CEL rules that kcp could not compile.
	annotationDroppedRules = "workload.kcp.io/dropped-rules"
	// maxRuleRounds bounds the retries, since kcp may name only some bad rules at a time.
	maxRuleRounds = 5
)

// ancestor is the schema that the next one must not lose anything of.
type ancestor struct {
	name string
	// revision is the highest of any schema of the resource.
	revision int
}

func revisionOf(stored *kube.Object) int {
	revision, _ := strconv.Atoi(stored.Annotations[annotationRevision]) // Someone else's schema counts as 0.
	return revision
}

// loadAncestor returns the exported schema. If the export has none, as when it
// was deleted and made again, it is the latest made earlier, which has the
// fields of all before it. The api is nil if there never was one.
func (p *publisher) loadAncestor(ctx context.Context, in inputs) (base ancestor, exported *api, err error) {
	newestFirst := slices.SortedStableFunc(slices.Values(in.history), func(a, b *kube.Object) int {
		return cmp.Compare(revisionOf(b), revisionOf(a))
	})
	if len(newestFirst) > 0 {
		base.revision = revisionOf(newestFirst[0])
	}
	if exported, err = p.loadSchema(ctx, in.listed); exported != nil || err != nil {
		base.name = in.listed
		return base, exported, err
	}
	// The revision is only an annotation, so the fields have the last word.
	for _, earlier := range newestFirst {
		candidate, err := p.loadSchema(ctx, earlier.Name)
		if err != nil {
			return base, nil, err
		}
		if candidate != nil && (exported == nil || holdsAllOf(candidate, exported) && !holdsAllOf(exported, candidate)) {
			base.name, exported = earlier.Name, candidate
		}
	}
	return base, exported, nil
}

// loadSchema returns nil for a schema that does not exist.
func (p *publisher) loadSchema(ctx context.Context, name string) (*api, error) {
	if name == "" {
		return nil, nil
	}
	stored, err := p.schemas.Get(ctx, name)
	switch {
	case retry.Gone(err, name):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("get APIResourceSchema %s: %w", name, err)
	}
	return fromResourceSchema(stored)
}

// holdsAllOf reports whether a has every version and field of b.
func holdsAllOf(a, b *api) bool {
	both, lacking := evolve(b, a)
	return len(lacking) == 0 && len(both.versions) == len(a.versions)
}

// store creates the schema of an API unless it exists, and returns its name.
// The name is that of the API as given, whatever rules kcp then makes it drop,
// so that the next process finds the schema without trying again.
func (p *publisher) store(ctx context.Context, a *api, in inputs, revision int) (string, error) {
	wanted, err := a.toResourceSchema()
	if err != nil {
		return "", failure.Errorf(ReasonInvalidSchema, "kcp would reject the schema: %w", err)
	}
	name := wanted.Name
	if in.hasSchema(name) {
		return name, nil
	}
	var dropped []string
	for round := 1; ; round++ {
		wanted.Name = name
		metav1.SetMetaDataAnnotation(&wanted.ObjectMeta, annotationRevision, strconv.Itoa(revision))
		if len(dropped) > 0 {
			wanted.Annotations[annotationDroppedRules] = strings.Join(dropped, "\n")
		}
		_, err := p.schemas.Create(ctx, wanted)
		if err == nil && len(dropped) > 0 {
			klog.FromContext(ctx).Info("Dropped validation rules that kcp cannot compile; the clusters still enforce them",
				"schema", name, "rules", dropped)
		}
		if err == nil || apierrors.IsAlreadyExists(err) {
			return name, nil
		}
		if !isRejection(err) {
			return "", fmt.Errorf("create APIResourceSchema %s: %w", name, err)
		}
		more := a.dropRules(err.Error(), round >= maxRuleRounds)
		if len(more) == 0 {
			return "", failure.Errorf(ReasonInvalidSchema, "kcp rejects the schema: %.1000s", err.Error())
		}
		dropped = append(dropped, more...)
		if wanted, err = a.toResourceSchema(); err != nil {
			return "", err
		}
	}
}

// isRejection tells a bad schema from a lack of rights. kcp validates schemas
// in admission, which answers Forbidden with the paths of the bad fields.
func isRejection(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsRequestEntityTooLargeError(err) ||
		apierrors.IsForbidden(err) && retry.Classify(err) == retry.Rejected && strings.Contains(err.Error(), "spec.")
}

// dropRules removes and returns the CEL rules that kcp's message names, or all if it is about any.
func (a *api) dropRules(message string, all bool) (dropped []string) {
	all = all && strings.Contains(message, "x-kubernetes-validations")
	for index, v := range a.versions {
		apischema.Walk(v.schema, func(path apischema.Path, node *apischema.Schema) {
			var kept apiextensionsv1.ValidationRules
			for ruleIndex, rule := range node.XValidations {
				if all || strings.Contains(message, rulePath(index, path, ruleIndex)) {
					dropped = append(dropped, fmt.Sprintf("%s %s: %s", v.name, path, rule.Rule))
				} else {
					kept = append(kept, rule)
				}
			}
			node.XValidations = kept
		})
	}
	return dropped
}

// rulePath spells the place of a rule as kcp's validation does.
func rulePath(versionIndex int, path apischema.Path, ruleIndex int) string {
	var text strings.Builder
	for _, step := range path {
		switch step {
		case apischema.Items:
			text.WriteString(".items")
		case apischema.Values:
			text.WriteString(".additionalProperties")
		default:
			text.WriteString(".properties[" + step + "]")
		}
	}
	return fmt.Sprintf("versions[%d].schema.openAPIV3Schema%s.x-kubernetes-validations[%d]", versionIndex, text.String(), ruleIndex)
}
