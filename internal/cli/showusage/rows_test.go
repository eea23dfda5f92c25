package showusage

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func TestRequestsThatTheClusterHasDefaultedAreCounted(t *testing.T) {
	r := &row{Requests: corev1.ResourceList{}}
	pod := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(`{apiVersion: v1, kind: Pod, metadata: {namespace: shop}, spec: {containers: [{name: app}]},
  status: {phase: Running, containerStatuses: [{name: app, resources: {requests: {cpu: 100m}}}]}}`), pod); err != nil {
		t.Fatal(err)
	}
	tally{byNamespace: map[[2]string]*row{{"", "shop"}: r}}.addPod(pod)
	r.preferCounted(corev1.ResourceList{corev1.ResourceRequestsMemory: resource.MustParse("128Mi")})
	if r.Requests.Cpu().String() != "100m" || r.Requests.Memory().String() != "128Mi" {
		t.Errorf("the requests are %s and %s", r.Requests.Cpu(), r.Requests.Memory())
	}
}
