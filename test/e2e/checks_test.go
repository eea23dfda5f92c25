//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
)

var (
	statefulSetsAPI = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "statefulsets"}
	daemonSetsAPI   = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "daemonsets"}
	cronJobsAPI     = schema.GroupVersionResource{Group: "batch", Version: "v1", Resource: "cronjobs"}
	autoscalersAPI  = schema.GroupVersionResource{Group: "autoscaling", Version: "v2", Resource: "horizontalpodautoscalers"}
	claimsAPI       = schema.GroupVersionResource{Version: "v1", Resource: "persistentvolumeclaims"}
	quotasAPI       = schema.GroupVersionResource{Version: "v1", Resource: "resourcequotas"}
	eventsAPI       = schema.GroupVersionResource{Version: "v1", Resource: "events"}
	policiesAPI     = schema.GroupVersionResource{Group: "networking.k8s.io", Version: "v1", Resource: "networkpolicies"}

	healthWarning = conditionMessage(workload.ConditionHealthy)
)

// check is a subtest with a namespace of its own, in a scene that it shares with others.
type check struct {
	*scene
	up, down place
}

// checks are by the name of their namespace.
type checks map[string]func(check)

// run runs the checks, a few at a time, and ends the test if one fails.
func (all checks) run(s *scene) {
	var group errgroup.Group
	group.SetLimit(4)
	for name, run := range all {
		group.Go(func() error {
			s.t.Run(name, func(t *testing.T) {
				own := *s
				own.t = t
				run(newCheck(&own, name))
			})
			return nil
		})
	}
	if _ = group.Wait(); s.t.Failed() {
		s.t.FailNow()
	}
}

func newCheck(s *scene, namespace string) check {
	s.up("").create(namespaces, namespaceYAML(namespace))
	return check{scene: s, up: s.up(namespace), down: s.down(namespace)}
}

// kubectl runs as the tenant, in the check's namespace. The arguments hold no spaces.
func (c check) kubectl(command string) string {
	c.t.Helper()
	output, err := c.tenant.TryKubectl(append([]string{"--namespace=" + c.up.namespace}, strings.Fields(command)...)...)
	framework.Must(c.t, err)
	return output
}

// awaitOutput waits until kubectl prints each text, with white space collapsed.
func (c check) awaitOutput(command string, texts ...string) {
	c.t.Helper()
	framework.Eventually(c.t, "kubectl "+command+" prints what it should", func() error {
		output := c.kubectl(command)
		for _, text := range texts {
			if !strings.Contains(strings.Join(strings.Fields(output), " "), text) {
				return fmt.Errorf("%q is not in:\n%s", text, output)
			}
		}
		return nil
	})
}

func (c check) apply(manifest string, flags ...string) {
	c.t.Helper()
	_, err := c.tenant.TryApply(manifest, append(flags, "--namespace="+c.up.namespace)...)
	framework.Must(c.t, err)
}

// awaitLabelled waits until exactly that many objects match a selector, none of them being deleted.
func (p place) awaitLabelled(resource schema.GroupVersionResource, selector string, count int) (found []unstructured.Unstructured) {
	p.t.Helper()
	framework.Eventually(p.t, fmt.Sprintf("there are %d %s with %s", count, resource.Resource, selector), func() error {
		list, err := p.api(resource).List(p.t.Context(), metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return err
		}
		for _, object := range list.Items {
			if object.GetDeletionTimestamp() != nil {
				return fmt.Errorf("%s is being deleted", object.GetName())
			}
		}
		if found = list.Items; len(found) != count {
			return fmt.Errorf("there are %d", len(found))
		}
		return nil
	})
	return found
}

// awaitReplacement waits until an object has given way to a namesake.
func (p place) awaitReplacement(resource schema.GroupVersionResource, old *unstructured.Unstructured) {
	p.t.Helper()
	framework.Eventually(p.t, old.GetName()+" is replaced", func() error {
		uid, err := p.field(resource, old.GetName(), "{.metadata.uid}")
		if err == nil && uid == string(old.GetUID()) {
			err = fmt.Errorf("it still has UID %s", uid)
		}
		return err
	})
}

// requireUnreplaced fails unless this very object is still there, and not being deleted.
func (p place) requireUnreplaced(resource schema.GroupVersionResource, object *unstructured.Unstructured) {
	p.t.Helper()
	p.require(resource, object.GetName(), "{.metadata.uid}{.metadata.deletionTimestamp}", string(object.GetUID()))
}

func asTyped[T any](t *testing.T, content map[string]any) (typed T) {
	t.Helper()
	framework.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(content, &typed))
	return typed
}

// workloadYAML wraps a pod spec, given in flow style, in any kind that runs pods.
func workloadYAML(kind, name, podSpec string) string {
	labels := "{app: " + name + "}"
	template := "template: {metadata: {labels: " + labels + "}, spec: " + podSpec + "}"
	version, spec := "apps/v1", "{selector: {matchLabels: "+labels+"}, "+template+"}"
	switch kind {
	case "Pod":
		version, spec = "v1", podSpec
	case "Job":
		version, spec = "batch/v1", "{"+template+"}"
	case "CronJob":
		version, spec = "batch/v1", `{schedule: "0 0 1 1 *", jobTemplate: {spec: {`+template+"}}}"
	case "StatefulSet":
		spec = "{serviceName: " + name + ", " + spec[1:]
	}
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, labels: %s}, spec: %s}", version, kind, name, labels, spec)
}

const (
	plainPodSpec = `{containers: [{name: app, image: "app:1"}]}`
	batchPodSpec = `{restartPolicy: Never, containers: [{name: app, image: "app:1"}]}`
)

func annotationPatch(key, value string) string {
	return fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value)
}

func annotationField(key string) string {
	return "{.metadata.annotations." + strings.ReplaceAll(key, ".", `\.`) + "}"
}

// newLargeScene is newScene for many APIs, each of which takes a busy kcp many seconds to serve.
func newLargeScene(t *testing.T, env *framework.Env, options sceneOptions) *scene {
	t.Helper()
	s := prepareScene(t, env, options)
	s.bindFlags = []string{"--timeout=280s"}
	s.syncer.Start()
	s.tenant = s.newTenant()
	return s
}
