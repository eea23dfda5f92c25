package bind

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/internal/kube"
)

// usualClaims are those that every location makes, and the one on Events if that was asked for.
func (o *bindOptions) usualClaims(w *kcp.Workspace) consent.Claims {
	if o.events {
		return w.AcceptedClaims(kube.CoreEvents)
	}
	return w.AcceptedClaims()
}

// answerOffer answers the claims that only some locations make, which kcp tells once it has found the export. It returns what to wait for.
func (o *bindOptions) answerOffer(ctx context.Context, w *kcp.Workspace, b *bound) (missing string, err error) {
	if w.Can.PlacesNamespaces {
		return "", nil
	}
	binding, err := w.Bindings().Get(ctx, b.bindings[0])
	if err != nil {
		return "", err
	}
	if binding.Status.Phase != "Bound" {
		return bindingProblem(binding), nil
	}
	wanted := o.optionalClaims(w, binding)
	b.webhooks = wanted.On(kube.ValidatingWebhooks.String()).Usable()
	if !answered(binding.Spec.PermissionClaims, wanted) {
		if err = o.updateBinding(ctx, w, binding, wanted); apierrors.IsConflict(err) {
			err = nil
		}
		return "kcp to take the answer to the location's claims", err
	}
	if slices.ContainsFunc(wanted, func(c consent.Claim) bool { return c.Usable() && binding.Status.Applied.Index(c.Name()) < 0 }) {
		return "kcp to apply the location's claims", nil
	}
	return "", nil
}

// optionalClaims keeps an earlier no to webhooks, unless the flag is given.
func (o *bindOptions) optionalClaims(w *kcp.Workspace, binding *kcp.APIBinding) consent.Claims {
	offered := slices.DeleteFunc(slices.Clone(consent.Claimed[len(consent.Needed):]), func(resource schema.GroupResource) bool {
		return binding.Status.Offered.Index(resource.String()) < 0
	})
	claims := w.AcceptedClaims(offered...)[len(consent.Needed):]
	for i, c := range claims {
		declined := !o.webhooks || !o.changed("webhooks") && binding.Spec.PermissionClaims.On(c.Name()).State == consent.Rejected
		if declined && slices.Contains(consent.Webhooks[:], offered[i]) {
			claims[i].State = consent.Rejected
		}
	}
	return claims
}

func answered(given, wanted consent.Claims) bool {
	return !slices.ContainsFunc(wanted, func(c consent.Claim) bool {
		return given.On(c.Name()).State != c.State || given.On(c.Name()).Whole() != c.Whole()
	})
}

// dropNarrowedClaims makes way for the wanted claims, since kcp lets no claim's selector change.
func dropNarrowedClaims(ctx context.Context, w *kcp.Workspace, binding *kcp.APIBinding, wanted consent.Claims) (*kcp.APIBinding, error) {
	left := slices.DeleteFunc(slices.Clone(binding.Spec.PermissionClaims), func(c consent.Claim) bool {
		return wanted.Index(c.Name()) >= 0 && c.Selector != nil && !c.Selector.MatchAll
	})
	if len(left) == len(binding.Spec.PermissionClaims) {
		return binding, nil
	}
	w.Notef("APIBinding %s %s. Accepting every claim in full.", binding.Name, binding.Spec.PermissionClaims.Gaps())
	patched, err := w.Bindings().Patch(ctx, binding.Name, remote.Fields{
		"metadata": remote.Fields{"resourceVersion": binding.ResourceVersion}, "spec": remote.Fields{"permissionClaims": left},
	})
	return patched, explainBindError(w, err, binding.Spec.Reference.Export)
}
