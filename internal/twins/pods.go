package twins

import (
	"cmp"
	"slices"
	"strings"

	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/netpolicy"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Cluster is what a workspace's webhook in one cluster depends on.
type Cluster struct {
	Target workload.Identity
	// Namespaces are the workspace's.
	Namespaces []netpolicy.Namespace
}

// PodWebhook returns the configuration by which a cluster shows a workspace its new pods, and reports false if no twin wants them.
func (w Workspace) PodWebhook(plan Plan, cluster Cluster) (Configuration, bool) {
	var wanting []Webhook
	policy, seconds := registration.Ignore, int32(2)
	for _, twin := range plan.InLocation {
		for _, webhook := range twin.Webhooks {
			if !slices.ContainsFunc(webhook.Rules, seesNewPods) {
				continue
			}
			wanting, seconds = append(wanting, webhook), seconds+ptr.Deref(webhook.TimeoutSeconds, 10)
			if ptr.Deref(webhook.FailurePolicy, registration.Fail) == registration.Fail {
				policy = registration.Fail
			}
		}
	}
	w.Gateway.Passes = []route.Pass{route.PassOf(cluster.Target)}
	configuration := w.configuration(mutatingKind, strings.ToLower("kcp-pods-"+cluster.Target.Key()+"-"+w.Name), []Webhook{{
		Name: "pods.workload.kcp.io", ClientConfig: w.Gateway.way(route.Hook{Sort: route.NewPod, Workspace: w.Name}),
		Rules: rule(kube.Pods, registration.Create), NamespaceSelector: cluster.selector(w.Name, wanting),
		FailurePolicy: &policy, TimeoutSeconds: new(min(seconds, 30)),
		SideEffects: new(registration.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
	}})
	configuration.Labels[workload.LabelTarget] = cluster.Target.Key()
	return configuration, len(wanting) > 0
}

func seesNewPods(rule registration.RuleWithOperations) bool {
	return names(rule.Rule, kube.Pods) && slices.Contains(rule.Operations, registration.Create)
}

// selector leaves out the namespaces that no webhook selects, so that their pods never depend on the gateway. A new one is in until that is known.
func (c Cluster) selector(workspace string, webhooks []Webhook) *metav1.LabelSelector {
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{workload.LabelTenant: c.Target.TenantID(workspace)}}
	var spared []string
	for _, namespace := range c.Namespaces {
		if !slices.ContainsFunc(webhooks, func(w Webhook) bool {
			parsed, err := metav1.LabelSelectorAsSelector(cmp.Or(w.NamespaceSelector, &metav1.LabelSelector{}))
			return err != nil || parsed.Matches(namespace.Labels)
		}) {
			spared = append(spared, namespace.Real)
		}
	}
	if slices.Sort(spared); len(spared) > 0 {
		selector.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: spared}}
	}
	return selector
}
