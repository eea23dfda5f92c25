//go:build e2e

package e2e

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/test/framework"
)

func deploymentYAML(name string, replicas int) string {
	return fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: %[2]d
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      containers: [{name: app, image: "app:1"}]
`, name, replicas)
}

func setImage(image string) string {
	return `{"spec":{"template":{"spec":{"containers":[{"name":"app","image":"` + image + `"}]}}}}`
}

func serviceYAML(name, serviceType string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {type: %[2]s, selector: {app: %[1]s}, ports: [{name: http, port: 80}]}}`, name, serviceType)
}

func configMapYAML(name, value string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {key: %q}}`, name, value)
}

func namespaceYAML(name string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s}}`, name)
}

// customKind is a CRD with a free-form spec and status, in a group of its own.
type customKind struct {
	schema.GroupVersionResource
	clusterScoped, noStatus bool
}

func newCustomKind(env *framework.Env) customKind {
	return customKind{GroupVersionResource: schema.GroupVersionResource{Group: env.UniqueGroup(), Version: "v1", Resource: "widgets"}}
}

func (k customKind) name() string { return k.GroupResource().String() }

func (k customKind) crdYAML() string {
	scope, subresources := "Namespaced", "{status: {}}"
	if k.clusterScoped {
		scope = "Cluster"
	}
	if k.noStatus {
		subresources = "{}"
	}
	return fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s}
spec:
  group: %s
  scope: %s
  names: {plural: widgets, singular: widget, kind: Widget, listKind: WidgetList}
  versions:
  - name: %s
    served: true
    storage: true
    subresources: %s
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
          status: {type: object, x-kubernetes-preserve-unknown-fields: true}
`, k.name(), k.Group, scope, k.Version, subresources)
}

func (k customKind) objectYAML(name, spec string) string {
	return fmt.Sprintf(`{apiVersion: %s, kind: Widget, metadata: {name: %s}, spec: %s}`, k.GroupVersion(), name, spec)
}

// awaitAPI waits until a tenant can list a kind.
func (p place) awaitAPI(resource schema.GroupVersionResource) {
	p.t.Helper()
	framework.Eventually(p.t, resource.String()+" is served", func() error {
		_, err := p.api(resource).List(p.t.Context(), metav1.ListOptions{})
		return err
	})
}
