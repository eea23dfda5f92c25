package twins

import (
	"slices"

	registration "k8s.io/api/admissionregistration/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Silencer is the condition that keeps kcp from calling an original. Helm and server-side apply keep it, since conditions merge by name.
var Silencer = registration.MatchCondition{Name: "workload.kcp.io/relayed", Expression: "false"}

// Silenced reports whether kcp leaves a webhook to its twin.
func Silenced(w Webhook) bool { return slices.Contains(w.MatchConditions, Silencer) }

// Silence returns the merge patch that silences the webhooks which name a Service, if they are relayed, and no others. It is nil if they are.
func Silence(original *kube.Object, relayed bool, warning string) kube.Map {
	// They are written back whole, so as maps, which lose no field that is newer than this program.
	webhooks, patch := kube.Field[[]kube.Map](original, "webhooks"), kube.Map{}
	for i, w := range Read(original).Webhooks {
		wanted := relayed && w.ClientConfig.Service != nil
		if wanted == Silenced(w) {
			continue
		}
		conditions := slices.DeleteFunc(w.MatchConditions, func(c registration.MatchCondition) bool { return c.Name == Silencer.Name })
		if wanted {
			conditions = append(conditions, Silencer)
		}
		if webhooks[i]["matchConditions"], patch["webhooks"] = conditions, webhooks; len(conditions) == 0 {
			delete(webhooks[i], "matchConditions")
		}
	}
	if original.Annotations[workload.AnnotationWarning] != warning {
		annotations := kube.Map{workload.AnnotationWarning: nil}
		if patch["metadata"] = (kube.Map{"annotations": annotations}); warning != "" {
			annotations[workload.AnnotationWarning] = warning
		}
	}
	if len(patch) == 0 {
		return nil
	}
	return kube.IfUnchanged(patch, original)
}
