// Package webhook keeps the location's admission webhook, by which kcp has a cluster judge tenants' writes.
package webhook

import (
	"context"
	"fmt"
	"maps"
	"slices"

	registration "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/internal/cli/gatewayaddress"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/syncsettings"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/apis/workload"
)

const name = route.AdmissionWebhook

var configurations = registration.SchemeGroupVersion.WithResource("mutatingwebhookconfigurations")

// Update makes the webhook that the location's targets call for, or removes it.
func Update(ctx context.Context, w *kcp.Workspace) error {
	if w.Can.PublishesAPIs {
		return nil // On kcp v0.11 a syncer learns of no workspace before its objects are stored.
	}
	targets, err := w.Targets().List(ctx)
	if err != nil {
		return err
	}
	var gateway gatewayaddress.Address
	var passes []route.Pass
	resources := sets.New[string]()
	for _, target := range targets {
		s, _ := syncsettings.Of(w.Can, target) // Damaged settings name no gateway.
		if !s.Judges() || target.DeletionTimestamp != nil || len(passes) > 0 && s.Gateway.URL != gateway.URL {
			continue
		}
		gateway, passes = s.Gateway, append(passes, route.PassOf(target.Identity()))
		resources.Insert(slices.Concat(s.Resources, s.Shown)...)
	}
	client := remote.ClientFor[registration.MutatingWebhookConfiguration](w.API, configurations, "")
	if len(passes) > 0 {
		return client.Apply(ctx, configuration(gateway, passes, sets.List(resources)))
	}
	return client.Remove(ctx, name, "")
}

func configuration(gateway gatewayaddress.Address, passes []route.Pass, resources []string) *registration.MutatingWebhookConfiguration {
	return &registration.MutatingWebhookConfiguration{
		TypeMeta: remote.TypeMeta(configurations, "MutatingWebhookConfiguration"), ObjectMeta: metav1.ObjectMeta{Name: name},
		Webhooks: []registration.MutatingWebhook{{
			Name:         "cluster." + workload.SyncTargets.Group,
			ClientConfig: registration.WebhookClientConfig{URL: new(gateway.URL + route.AdmissionPath(passes)), CABundle: []byte(gateway.CA)},
			Rules:        rules(resources), MatchConditions: conditions,
			// Whatever is down or slow, the write goes through, and its error comes later.
			FailurePolicy: new(registration.Ignore), TimeoutSeconds: new(int32(1)),
			SideEffects: new(registration.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		}},
	}
}

// rules name no subresource, so a status is never judged.
func rules(resources []string) (all []registration.RuleWithOperations) {
	byGroup := map[string][]string{}
	for _, text := range resources {
		if resource := schema.ParseGroupResource(text); !kube.ServedByKCP(resource) {
			byGroup[resource.Group] = append(byGroup[resource.Group], resource.Resource)
		}
	}
	for _, group := range slices.Sorted(maps.Keys(byGroup)) {
		all = append(all, registration.RuleWithOperations{
			Operations: []registration.OperationType{registration.Create, registration.Update},
			Rule:       registration.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: byGroup[group]},
		})
	}
	return all
}

var conditions = append([]registration.MatchCondition{
	{Name: "not-by-a-syncer", Expression: fmt.Sprintf(`!has(request.options.fieldManager) || request.options.fieldManager != %q`, workload.FieldManager)},
}, route.OnlyChangesOfCopies...)
