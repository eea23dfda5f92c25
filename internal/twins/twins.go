// Package twins works out the webhook configurations by which a tenant's webhooks are called. It is pure.
//
// kcp cannot reach a Service, and calls none of a tenant's webhooks for an exported kind. So a webhook that names a Service
// is silenced, and gets twins that name the gateway: one in its workspace, and one in the location for the exported kinds.
// kcp then applies the tenant's selectors, conditions, timeout and failure policy itself, and the original's CA is left alone.
package twins

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	registration "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/apis/workload"
)

const (
	// Label is on each configuration that the syncer makes, with the workspace's logical cluster.
	Label = "workload.kcp.io/twin-for"
	// AnnotationDigest covers a twin's webhooks, so that a server's defaults cause no write.
	AnnotationDigest = "workload.kcp.io/digest"
	// MaxExported is how many of one workspace's webhooks see exported kinds. kcp looks at each for every write in the location.
	MaxExported = 16
)

// Webhook is one of either sort: a validating one lacks only the reinvocation policy.
type Webhook = registration.MutatingWebhook

// Configuration is one of either sort.
type Configuration struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Webhooks          []Webhook `json:"webhooks"`
}

// Resource returns the configuration's own.
func (c Configuration) Resource() schema.GroupResource {
	return schema.GroupResource{Group: registration.GroupName, Resource: strings.ToLower(c.Kind) + "s"}
}

// Read decodes a cached configuration.
func Read(object *kube.Object) Configuration {
	return Configuration{TypeMeta: object.TypeMeta, ObjectMeta: object.ObjectMeta, Webhooks: kube.Field[[]Webhook](object, "webhooks")}
}

// IsTwin is false for a tenant's own that was given the label.
func (c Configuration) IsTwin() bool {
	return c.Labels[Label] != "" && !slices.ContainsFunc(c.Webhooks, func(w Webhook) bool { return !atGateway(w.ClientConfig.URL) })
}

func atGateway(url *string) bool { return url != nil && strings.Contains(*url, route.AdmissionPrefix) }

// Gateway is where a location's webhooks are called.
type Gateway struct {
	URL    string
	CA     []byte
	Passes []route.Pass
}

// GatewayOf reads the location's own webhook, which may be nil.
func GatewayOf(admission *kube.Object) (Gateway, bool) {
	if admission != nil {
		for _, w := range Read(admission).Webhooks {
			if base, passes, found := strings.Cut(ptr.Deref(w.ClientConfig.URL, ""), route.AdmissionPrefix); found {
				return Gateway{URL: base, CA: w.ClientConfig.CABundle, Passes: route.ParsePasses(passes)}, true
			}
		}
	}
	return Gateway{}, false
}

func (g Gateway) way(hook route.Hook) registration.WebhookClientConfig {
	var passes []route.Pass
	for _, pass := range g.Passes {
		passes = append(passes, pass.For(hook))
	}
	return registration.WebhookClientConfig{URL: new(g.URL + route.AdmissionPath(passes)), CABundle: g.CA}
}

// Workspace is what a workspace's twins depend on.
type Workspace struct {
	Name    string
	Gateway Gateway
	// Originals are the tenant's own, in the order in which they count towards MaxExported.
	Originals []Configuration
	Exported  []schema.GroupResource
}

// Plan is what a workspace should have.
type Plan struct {
	// Own go in the workspace, and InLocation in the location.
	Own, InLocation []Configuration
	// Warnings are for the tenant, by the original's UID.
	Warnings map[types.UID]string
}

// Plan works out the twins.
func (w Workspace) Plan() Plan {
	plan, count := Plan{Warnings: map[types.UID]string{}}, 0
	for _, original := range w.Originals {
		var own, inLocation []Webhook
		ownSort, exportedSort := route.Validating, route.ValidatingExported
		if original.Resource() == kube.MutatingWebhooks {
			ownSort, exportedSort = route.Mutating, route.MutatingExported
		}
		for _, webhook := range original.Webhooks {
			if webhook.ClientConfig.Service != nil {
				own = append(own, w.twin(original, webhook, ownSort, notBySyncer))
			}
			switch webhook.Rules = exportedRules(webhook.Rules, w.Exported); {
			case len(webhook.Rules) == 0:
			case webhook.ClientConfig.Service == nil:
				plan.Warnings[original.UID] = fmt.Sprintf("webhook %s names a URL, so it is not called for the location's kinds: name a Service", webhook.Name)
			case count == MaxExported:
				plan.Warnings[original.UID] = fmt.Sprintf("webhook %s is not called for the location's kinds, since %d others are", webhook.Name, MaxExported)
			default:
				count++
				conditions := append([]registration.MatchCondition{w.onlyOwnObjects(), notBySyncer}, route.OnlyChangesOfCopies...)
				inLocation = append(inLocation, w.twin(original, webhook, exportedSort, conditions...))
			}
		}
		if len(own) > 0 {
			twin := w.configuration(original.Kind, shorten(original.Name)+".relayed", own)
			twin.OwnerReferences = []metav1.OwnerReference{{APIVersion: original.APIVersion, Kind: original.Kind, Name: original.Name, UID: original.UID}}
			plan.Own = append(plan.Own, twin)
		}
		if len(inLocation) > 0 {
			// kcp goes by name, so these come before route.AdmissionWebhook, and the cluster judges what they have made.
			plan.InLocation = append(plan.InLocation, w.configuration(original.Kind, "tenant-"+w.Name+"."+shorten(original.Name), inLocation))
		}
	}
	return plan
}

func shorten(name string) string {
	const room = 160
	if len(name) <= room {
		return name
	}
	return fmt.Sprintf("%s-%.8x", strings.TrimRight(name[:room], ".-"), sha256.Sum256([]byte(name)))
}

const mutatingKind = "MutatingWebhookConfiguration"

func (w Workspace) configuration(kind, name string, webhooks []Webhook) Configuration {
	data, _ := json.Marshal(webhooks) // They are of an API type.
	return Configuration{
		TypeMeta: metav1.TypeMeta{APIVersion: registration.SchemeGroupVersion.String(), Kind: kind}, Webhooks: webhooks,
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{Label: w.Name}, Annotations: map[string]string{AnnotationDigest: digest(data)},
		},
	}
}

func digest(data []byte) string { return fmt.Sprintf("%.12x", sha256.Sum256(data)) }

func (w Workspace) twin(original Configuration, webhook Webhook, sort route.Sort, ours ...registration.MatchCondition) Webhook {
	webhook.ClientConfig = w.Gateway.way(route.Hook{Sort: sort, Workspace: w.Name, Object: original.Name, Name: webhook.Name})
	conditions := slices.Clone(ours)
	for _, c := range webhook.MatchConditions {
		if c.Name == Silencer.Name {
			continue
		}
		// kcp works out every condition, and other tenants' writes must not wait for this one's.
		if sort == route.MutatingExported || sort == route.ValidatingExported {
			c.Expression = fmt.Sprintf("%s ? (\n%s\n) : false", w.onlyOwnObjects().Expression, c.Expression)
		}
		conditions = append(conditions, c)
	}
	webhook.MatchConditions = conditions
	return webhook
}

// onlyOwnObjects goes by the stored object where there is one, since the sender of an update can write any annotation.
func (w Workspace) onlyOwnObjects() registration.MatchCondition {
	return registration.MatchCondition{Name: "workload.kcp.io/own-workspace", Expression: fmt.Sprintf(
		`(oldObject == null ? object : oldObject).metadata.?annotations[?%q].orValue("") == %q`, workload.AnnotationCluster, w.Name)}
}

// notBySyncer spares what a syncer writes through the export, which nobody else can pose as. Its dry runs of pods are meant to be seen.
var notBySyncer = registration.MatchCondition{Name: "workload.kcp.io/not-by-a-syncer", Expression: fmt.Sprintf(`request.dryRun ||
!(request.operation == "DELETE" || has(request.options.fieldManager) && request.options.fieldManager == %q) ||
!(request.userInfo.username == "system:serviceaccount:default:rest" || has(request.userInfo.extra) && "authorization.kcp.io/warrant" in request.userInfo.extra)`,
	workload.FieldManager)}

// exportedRules keeps the creates and updates of exported kinds, without their subresources.
func exportedRules(rules []registration.RuleWithOperations, exported []schema.GroupResource) (kept []registration.RuleWithOperations) {
	for _, rule := range rules {
		operations := slices.DeleteFunc([]registration.OperationType{registration.Create, registration.Update}, func(o registration.OperationType) bool {
			return !slices.Contains(rule.Operations, o) && !slices.Contains(rule.Operations, registration.OperationAll)
		})
		for _, resource := range exported {
			if len(operations) > 0 && names(rule.Rule, resource) {
				kept = append(kept, registration.RuleWithOperations{Operations: operations, Rule: registration.Rule{
					APIGroups: []string{resource.Group}, APIVersions: rule.APIVersions, Resources: []string{resource.Resource}, Scope: rule.Scope,
				}})
			}
		}
	}
	return kept
}

func names(rule registration.Rule, resource schema.GroupResource) bool {
	return (slices.Contains(rule.APIGroups, "*") || slices.Contains(rule.APIGroups, resource.Group)) && slices.ContainsFunc(rule.Resources, func(name string) bool {
		name = strings.TrimSuffix(name, "/*")
		return name == "*" || name == resource.Resource
	})
}
