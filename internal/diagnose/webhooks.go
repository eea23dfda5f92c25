package diagnose

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Webhook is a tenant's webhook configuration or CRD that needs the gateway.
type Webhook struct {
	metav1.ObjectMeta
	// Resource is the object's own.
	Resource string
	// Relayed is false while kcp would look for a Service by itself.
	Relayed bool
}

// checkWebhooks says nothing of a workspace that has none.
func (w *Workspace) checkWebhooks() (findings []Finding) {
	if w.Webhooks.Err != nil {
		return []Finding{topic{check: "webhook"}.is(Skipped, "not checked: %v", w.Webhooks.Err)}
	}
	for _, webhook := range w.Webhooks.Value {
		findings = append(findings, w.checkWebhook(topic{"webhook", webhook.Resource + "/" + webhook.Name}, webhook))
	}
	return findings
}

func (w *Workspace) checkWebhook(t topic, webhook Webhook) Finding {
	const unreachable = "it names a Service, which kcp cannot reach"
	binding, claim := w.binding(), kube.ValidatingWebhooks.String()
	switch warning := webhook.Annotations[workload.AnnotationWarning]; {
	case w.Can.PlacesNamespaces || binding.Claims == nil:
		return t.is(Failed, unreachable+", and kcp v0.11 lets no syncer help").advise("Give it a URL that kcp can reach.")
	case binding.Offered.Index(claim) < 0:
		return t.is(Failed, unreachable+" without a gateway").advise("The location's operator can connect one with `sync --gateway`. Then bind again.")
	case !binding.Claims.On(claim).Whole():
		return t.is(Failed, unreachable+" unless the location may point it at the gateway").
			advise("An admin of this workspace can allow that:", w.plugin("bind", binding.Location, "--webhooks"))
	case !webhook.Relayed:
		return t.is(w.waitingOrStuck(webhook.CreationTimestamp.Time), unreachable+", and no syncer has pointed it at the gateway").advise(askOperator)
	case warning != "":
		return t.is(Warning, "%s", warning)
	case webhook.Resource == kube.CRDs.Resource:
		return t.is(OK, "its conversion is called through the gateway")
	}
	return t.is(OK, "it is called through the gateway; for the location's kinds, on creates and updates but not on deletions or subresources")
}
