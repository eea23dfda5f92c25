package doctor

import (
	"cmp"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/internal/diagnose"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/twins"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// readWebhooks returns the configurations and CRDs that name a Service, or that a syncer has warned of.
func readWebhooks(ctx context.Context, w *kcp.Workspace) (found []diagnose.Webhook, err error) {
	for _, resource := range consent.Webhooks {
		err = cmp.Or(err, w.Each(ctx, resource.WithVersion("v1"), "", metav1.ListOptions{}, func(content *unstructured.Unstructured) {
			data, _ := content.MarshalJSON() // It was JSON a moment ago.
			object, _ := kube.Decode(data)
			needs := twins.Converts(object) || resource != kube.CRDs && object.Annotations[workload.AnnotationWarning] != ""
			relayed := twins.ConversionWay(object).Service == nil
			for _, webhook := range twins.Read(object).Webhooks {
				if webhook.ClientConfig.Service != nil {
					needs, relayed = true, relayed && twins.Silenced(webhook)
				}
			}
			if needs {
				found = append(found, diagnose.Webhook{ObjectMeta: object.ObjectMeta, Resource: resource.Resource, Relayed: relayed})
			}
		}))
	}
	return found, err
}
