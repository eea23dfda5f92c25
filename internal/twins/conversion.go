package twins

import (
	"cmp"
	"encoding/json"

	registration "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
)

// A CRD has one conversion webhook, so that cannot have a twin. It is pointed at the gateway whenever the CRD is
// written, by a webhook of ours. A CA injector's write then changes only the annotation, or nothing, and starts no fight.

// AnnotationConversion, on a CRD, holds the Service and the CA that its tenant gave.
const AnnotationConversion = "workload.kcp.io/conversion-webhook"

type conversion struct {
	registration.WebhookClientConfig
	// GatewayCA is the digest of the one that we put in its place.
	GatewayCA string `json:"gatewayCA"`
}

func conversionOf(crd *kube.Object) (c conversion) {
	_ = json.Unmarshal([]byte(crd.Annotations[AnnotationConversion]), &c) // Most have none.
	return c
}

// ConversionService returns what the tenant gave for a CRD that has been pointed at the gateway.
func ConversionService(crd *kube.Object) registration.WebhookClientConfig {
	return conversionOf(crd).WebhookClientConfig
}

// ConversionWay returns where kcp calls a CRD's conversion webhook.
func ConversionWay(crd *kube.Object) registration.WebhookClientConfig {
	return kube.Field[struct {
		Conversion struct {
			Webhook struct {
				ClientConfig registration.WebhookClientConfig `json:"clientConfig"`
			} `json:"webhook"`
		} `json:"conversion"`
	}](crd, "spec").Conversion.Webhook.ClientConfig
}

// Converts reports whether a CRD's conversion needs the gateway.
func Converts(crd *kube.Object) bool {
	way := ConversionWay(crd)
	return way.Service != nil || atGateway(way.URL)
}

// PointAtGateway returns the JSON patch for a CRD that Converts, which is empty if it is in order. stored is its last version, or itself.
func (w Workspace) PointAtGateway(crd, stored *kube.Object) []kube.Step {
	given, record := ConversionWay(crd), conversionOf(stored)
	if record.Service = cmp.Or(given.Service, record.Service); !Converts(crd) || record.Service == nil {
		return nil
	}
	if len(given.CABundle) > 0 && digest(given.CABundle) != record.GatewayCA {
		record.CABundle = given.CABundle
	}
	record.GatewayCA = digest(w.Gateway.CA)
	way := w.Gateway.way(route.Hook{Sort: route.Conversion, Workspace: w.Name, Object: crd.Name})
	data, _ := json.Marshal(record) // It is of API types.
	if equality.Semantic.DeepEqual(given, way) && crd.Annotations[AnnotationConversion] == string(data) {
		return nil
	}
	var steps []kube.Step
	if crd.Annotations == nil {
		steps = append(steps, kube.Step{Op: "add", Path: "/metadata/annotations", Value: kube.Map{}})
	}
	return append(steps, kube.SetAnnotation(AnnotationConversion, string(data)), kube.Step{Op: "add", Path: "/spec/conversion/webhook/clientConfig", Value: way})
}

// An export cuts off the deeper levels of a CRD's schema, so a syncer must never store what it sends that way.
// Nudge is a patch that kcp refuses as invalid, unless our webhook has put the stored CRD in its place.
var Nudge = kube.Map{"spec": kube.Map{"group": nudgeGroup, "versions": []kube.Map{{"name": "v0", "served": false, "storage": false}}}}

const nudgeGroup = "nudge"

// UndoNudge returns the JSON patch that restores a CRD, down to who owns its fields. It is empty for any other write.
func UndoNudge(crd *kube.Object, stored []byte) []kube.Step {
	var old struct {
		Metadata struct{ ManagedFields json.RawMessage }
		Spec     json.RawMessage
	}
	if kube.Field[struct {
		Group string `json:"group"`
	}](crd, "spec").Group != nudgeGroup || json.Unmarshal(stored, &old) != nil {
		return nil
	}
	return []kube.Step{{Op: "add", Path: "/spec", Value: old.Spec}, {Op: "add", Path: "/metadata/managedFields", Value: old.Metadata.ManagedFields}}
}

// CRDWebhook returns the configuration that has PointAtGateway applied. It holds no write up for long.
func (w Workspace) CRDWebhook() Configuration {
	return w.configuration(mutatingKind, "workload-conversion-webhooks", []Webhook{{
		Name: "conversion.workload.kcp.io", ClientConfig: w.Gateway.way(route.Hook{Sort: route.NewCRD, Workspace: w.Name}),
		Rules:           rule(kube.CRDs, registration.Create, registration.Update),
		MatchConditions: []registration.MatchCondition{{Name: "converts", Expression: `object.spec.?conversion.?webhook.hasValue()`}},
		FailurePolicy:   new(registration.Ignore), TimeoutSeconds: new(int32(5)),
		SideEffects: new(registration.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
	}})
}

func rule(resource schema.GroupResource, operations ...registration.OperationType) []registration.RuleWithOperations {
	return []registration.RuleWithOperations{{
		Operations: operations, Rule: registration.Rule{APIGroups: []string{resource.Group}, APIVersions: []string{"v1"}, Resources: []string{resource.Resource}},
	}}
}
