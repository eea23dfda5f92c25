// Package consent reads how much of a permission claim a tenant has accepted.
// The syncer and the plugin share it, so that both say the same.
package consent

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
)

// Needed are the core resources that belong to the tenant, who only lets a syncer see them.
var Needed = [...]string{"namespaces", "configmaps", "secrets", "serviceaccounts"}

// Webhooks are the kinds through which a syncer has kcp reach a tenant's webhooks.
var Webhooks = [...]schema.GroupResource{kube.MutatingWebhooks, kube.ValidatingWebhooks, kube.CRDs}

// Claimed are the Needed, and the kinds that only some locations ask for.
var Claimed = [...]schema.GroupResource{
	kube.Namespaces, kube.ConfigMaps, kube.Secrets, kube.ServiceAccounts, kube.Quotas, kube.MutatingWebhooks, kube.ValidatingWebhooks, kube.CRDs,
}

const (
	// Accepted is the State of a claim that the tenant accepts.
	Accepted = "Accepted"
	Rejected = "Rejected"
	// AllVerbs is the verb that our exports claim. kcp allows only the verbs that both the export
	// and the binding spell out, so a binding that lists others in its place allows nothing.
	AllVerbs = "*"
)

// Claim is a permission claim of an export or a binding, in either version.
type Claim struct {
	Group        string `json:"group,omitempty"`
	Resource     string `json:"resource"`
	IdentityHash string `json:"identityHash,omitempty"`
	// State is set in bindings only.
	State string `json:"state,omitempty"`

	// In v1alpha1 only.
	All              bool                   `json:"all,omitempty"`
	ResourceSelector []runtime.RawExtension `json:"resourceSelector,omitempty"`

	// In v1alpha2 only.
	Verbs           []string  `json:"verbs,omitempty"`
	Selector        *Selector `json:"selector,omitempty"`
	DefaultSelector *Selector `json:"defaultSelector,omitempty"`
}

// Selector says which objects a claim covers.
type Selector struct {
	metav1.LabelSelector `json:",inline"`
	MatchAll             bool `json:"matchAll,omitempty"`
}

// Claims are those of one export or binding.
type Claims []Claim

// Name is the claimed resource, as PLURAL.GROUP.
func (c Claim) Name() string {
	return schema.GroupResource{Group: c.Group, Resource: c.Resource}.String()
}

// Of returns the claims of a binding or an export.
func Of(binding *kube.Object) Claims {
	return kube.Field[struct {
		Claims Claims `json:"permissionClaims"`
	}](binding, "spec").Claims
}

// Index returns where the claim of that Name is, or -1.
func (all Claims) Index(resource string) int {
	return slices.IndexFunc(all, func(c Claim) bool { return c.Name() == resource })
}

// On returns the claim of that Name. One that is absent is not accepted.
func (all Claims) On(resource string) Claim {
	if i := all.Index(resource); i >= 0 {
		return all[i]
	}
	return Claim{Resource: resource}
}

// Usable reports whether a syncer may use at least some objects of the claim's kind.
func (c Claim) Usable() bool {
	return c.State == Accepted && (len(c.Verbs) == 0 || slices.Contains(c.Verbs, AllVerbs))
}

// Whole reports whether it may use them all.
func (c Claim) Whole() bool { return c.Usable() && (c.All || c.Selector != nil && c.Selector.MatchAll) }

// Gap says what is missing, as the rest of a sentence that begins with "the APIBinding". It is empty for a whole claim.
func (c Claim) Gap() string {
	switch {
	case c.Whole():
		return ""
	case c.State != Accepted:
		return "does not accept the claim on " + c.Resource
	case !c.Usable():
		return fmt.Sprintf("accepts the claim on %s only with the verbs %.100q, and not with %q",
			c.Resource, strings.Join(c.Verbs, ","), AllVerbs)
	case c.Selector != nil:
		return fmt.Sprintf("accepts the claim on %s only for those labelled %.200q",
			c.Resource, metav1.FormatLabelSelector(&c.Selector.LabelSelector))
	}
	return "accepts the claim on " + c.Resource + " only for some of them"
}

// Gaps is Gap for all the Needed claims.
func (all Claims) Gaps() string {
	var refused, gaps []string
	for _, resource := range Needed {
		if claim := all.On(resource); claim.State != Accepted {
			refused = append(refused, resource)
		} else if !claim.Whole() {
			gaps = append(gaps, claim.Gap())
		}
	}
	if len(refused) > 0 {
		gaps = slices.Insert(gaps, 0, Claim{Resource: strings.Join(refused, ", ")}.Gap())
	}
	return strings.Join(gaps, ", and ")
}
