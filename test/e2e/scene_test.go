//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/jsonpath"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

var (
	namespaces      = schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
	configMaps      = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	secrets         = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
	serviceAccounts = schema.GroupVersionResource{Version: "v1", Resource: "serviceaccounts"}
	services        = schema.GroupVersionResource{Version: "v1", Resource: "services"}
	pods            = schema.GroupVersionResource{Version: "v1", Resource: "pods"}
	deployments     = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "deployments"}
	replicaSets     = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "replicasets"}
)

// scene is a running syncer with one tenant.
type scene struct {
	t      *testing.T
	env    *framework.Env
	target *framework.Target
	syncer *framework.Syncer
	tenant *framework.Workspace
	// bindFlags bind further tenants like the first.
	bindFlags []string
}

type sceneOptions struct {
	// resources are synced besides Deployments and Services or, with allDefaults, besides the plugin's defaults.
	resources   []string
	allDefaults bool
	target      framework.TargetOptions
	syncer      framework.SyncerOptions
}

func newScene(t *testing.T, env *framework.Env, options sceneOptions) *scene {
	t.Helper()
	s := prepareScene(t, env, options)
	s.syncer.Start()
	s.tenant = s.newTenant()
	return s
}

// prepareScene registers the target, and leaves the syncer to be started.
func prepareScene(t *testing.T, env *framework.Env, options sceneOptions) *scene {
	t.Helper()
	options.target.Resources = append(options.target.Resources, options.resources...)
	options.target.Lean = !options.allDefaults && !options.target.StockPlugin
	s := &scene{t: t, env: env, target: env.Register(options.target)}
	s.syncer = s.target.NewSyncer(options.syncer)
	return s
}

// newTenant binds a workspace once every API is there to be bound.
func (s *scene) newTenant() *framework.Workspace {
	s.t.Helper()
	s.syncer.AwaitReady()
	return s.env.NewTenant(s.bindFlags...)
}

// place is one namespace on one side, or with none its cluster-scoped objects.
type place struct {
	t         *testing.T
	client    *framework.Client
	namespace string
}

// up and down are the two sides of the first tenant's namespace.
func (s *scene) up(namespace string) place   { return place{s.t, s.tenant.Client, namespace} }
func (s *scene) down(namespace string) place { return s.downOf(s.tenant, namespace) }

func (s *scene) downOf(tenant *framework.Workspace, namespace string) place {
	if namespace != "" {
		namespace = s.target.DownstreamNamespace(tenant, namespace)
	}
	return place{s.t, s.target.Cluster.Client, namespace}
}

func (p place) api(resource schema.GroupVersionResource) dynamic.ResourceInterface {
	return p.client.Dynamic.Resource(resource).Namespace(p.namespace)
}

// create takes one object as YAML. It is much quicker than kubectl.
func (p place) create(resource schema.GroupVersionResource, manifest string) *unstructured.Unstructured {
	p.t.Helper()
	data, err := yaml.YAMLToJSON([]byte(manifest))
	framework.Must(p.t, err)
	object := &unstructured.Unstructured{}
	framework.Must(p.t, object.UnmarshalJSON(data))
	object, err = p.api(resource).Create(p.t.Context(), object, metav1.CreateOptions{})
	framework.Must(p.t, err)
	return object
}

// patch takes a JSON merge patch.
func (p place) patch(resource schema.GroupVersionResource, name, patch string, subresource ...string) {
	p.t.Helper()
	_, err := p.api(resource).Patch(p.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	framework.Must(p.t, err)
}

func (p place) delete(resource schema.GroupVersionResource, name string) {
	p.t.Helper()
	background := metav1.DeletePropagationBackground
	framework.Must(p.t, p.api(resource).Delete(p.t.Context(), name, metav1.DeleteOptions{PropagationPolicy: &background}))
}

func (p place) get(resource schema.GroupVersionResource, name string) *unstructured.Unstructured {
	p.t.Helper()
	object, err := p.api(resource).Get(p.t.Context(), name, metav1.GetOptions{})
	framework.Must(p.t, err)
	return object
}

func (p place) list(resource schema.GroupVersionResource) []unstructured.Unstructured {
	p.t.Helper()
	list, err := p.api(resource).List(p.t.Context(), metav1.ListOptions{})
	framework.Must(p.t, err)
	return list.Items
}

// field evaluates a JSONPath such as {.spec.replicas}. A missing field is "".
func (p place) field(resource schema.GroupVersionResource, name, path string) (string, error) {
	object, err := p.api(resource).Get(p.t.Context(), name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return fieldOf(object, path)
}

func fieldOf(object *unstructured.Unstructured, path string) (string, error) {
	query := jsonpath.New("").AllowMissingKeys(true)
	if err := query.Parse(path); err != nil {
		return "", err
	}
	var out strings.Builder
	err := query.Execute(&out, object.Object)
	return out.String(), err
}

// has returns a check that a field has a value.
func (p place) has(resource schema.GroupVersionResource, name, path, want string) func() error {
	return func() error {
		got, err := p.field(resource, name, path)
		if err == nil && got != want {
			err = fmt.Errorf("%s of %s %s is %q, want %q", path, resource.Resource, name, got, want)
		}
		return err
	}
}

func (p place) require(resource schema.GroupVersionResource, name, path, want string) {
	p.t.Helper()
	framework.Must(p.t, p.has(resource, name, path, want)())
}

func (p place) await(resource schema.GroupVersionResource, name, path, want string) {
	p.t.Helper()
	framework.Eventually(p.t, "the field has its value", p.has(resource, name, path, want))
}

// awaitText waits until a field contains some text, and returns the field.
func (p place) awaitText(resource schema.GroupVersionResource, name, path, text string) (got string) {
	p.t.Helper()
	framework.Eventually(p.t, fmt.Sprintf("%s of %s contains %q", path, name, text), func() (err error) {
		if got, err = p.field(resource, name, path); err == nil && !strings.Contains(got, text) {
			err = fmt.Errorf("it is %q", got)
		}
		return err
	})
	return got
}

// awaitObject waits until an object exists.
func (p place) awaitObject(resource schema.GroupVersionResource, name string) (object *unstructured.Unstructured) {
	p.t.Helper()
	framework.Eventually(p.t, resource.Resource+" "+name+" exists", func() (err error) {
		object, err = p.api(resource).Get(p.t.Context(), name, metav1.GetOptions{})
		return err
	})
	return object
}

// lacks returns a check that an object does not exist.
func (p place) lacks(resource schema.GroupVersionResource, name string) func() error {
	return func() error {
		object, err := p.api(resource).Get(p.t.Context(), name, metav1.GetOptions{})
		if err == nil {
			return fmt.Errorf("%s %s exists, with finalizers %v", resource.Resource, name, object.GetFinalizers())
		} else if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	}
}

func (p place) awaitGone(resource schema.GroupVersionResource, name string) {
	p.t.Helper()
	framework.Eventually(p.t, "it is gone", p.lacks(resource, name))
}

// awaitCount waits until that many objects have names with the prefix and, if a path is given, that value there.
func (p place) awaitCount(resource schema.GroupVersionResource, prefix string, want int, pathAndValue ...string) {
	p.t.Helper()
	framework.Eventually(p.t, fmt.Sprintf("there are %d %s %v", want, resource.Resource, pathAndValue), func() error {
		matching := slices.DeleteFunc(p.list(resource), func(object unstructured.Unstructured) bool {
			if len(pathAndValue) > 0 {
				if got, _ := fieldOf(&object, pathAndValue[0]); got != pathAndValue[1] {
					return true
				}
			}
			return !strings.HasPrefix(object.GetName(), prefix)
		})
		if len(matching) != want {
			return fmt.Errorf("there are %d", len(matching))
		}
		return nil
	})
}

// uids returns the UID of every object of these kinds that is not being deleted.
func (p place) uids(resources ...schema.GroupVersionResource) map[string]types.UID {
	p.t.Helper()
	uids := map[string]types.UID{}
	for _, resource := range resources {
		for _, object := range p.list(resource) {
			if object.GetDeletionTimestamp() == nil {
				uids[resource.Resource+"/"+object.GetName()] = object.GetUID()
			}
		}
	}
	return uids
}

// requireSame fails unless every object in an earlier result of uids is still there.
func (p place) requireSame(before map[string]types.UID, resources ...schema.GroupVersionResource) {
	p.t.Helper()
	after := p.uids(resources...)
	for name, uid := range before {
		if after[name] != uid {
			p.t.Errorf("%s had UID %s and now has %q", name, uid, after[name])
		}
	}
}

// objectWrites returns the syncer's writes since a time, other than heartbeats, leases and access reviews.
func (s *scene) objectWrites(since time.Time) []proxy.Request {
	match := proxy.Match{Writes: true, Since: since, Where: func(r proxy.Request) bool {
		heartbeat := r.Resource == "synctargets" && strings.Contains(string(r.Body), "lastSyncerHeartbeatTime")
		return !heartbeat && r.Resource != "leases" && r.Resource != "selfsubjectaccessreviews"
	}}
	return append(s.syncer.Upstream.Requests(match), s.syncer.Downstream.Requests(match)...)
}

// awaitQuiet waits until the syncer has written nothing for a while.
func (s *scene) awaitQuiet() {
	s.t.Helper()
	const period = 8 * time.Second
	began := time.Now()
	framework.Eventually(s.t, "the syncer is quiet", func() error {
		if writes := s.objectWrites(time.Now().Add(-period)); len(writes) > 0 {
			return fmt.Errorf("it sent %v", writes[len(writes)-1])
		}
		if time.Since(began) < period {
			return errors.New("it is too early to tell")
		}
		return nil
	})
}

// requireQuietRestart restarts a quiet syncer, which must then write nothing.
func (s *scene) requireQuietRestart() {
	s.t.Helper()
	s.awaitQuiet()
	s.syncer.Stop()
	restarted := time.Now()
	s.syncer.Start()
	s.syncer.AwaitReady()
	s.awaitQuiet()
	for _, write := range s.objectWrites(restarted) {
		s.t.Errorf("a restart wrote %v: %.400s", write, write.Body)
	}
}

// requireNoDeletes fails if the syncer has ever sent a delete to the cluster.
func (s *scene) requireNoDeletes() {
	s.t.Helper()
	for _, request := range s.syncer.Downstream.Requests(proxy.Match{Verb: "delete"}) {
		s.t.Errorf("the syncer sent %v", request)
	}
}

func (s *scene) awaitUnready(text string) {
	s.t.Helper()
	framework.Eventually(s.t, "/readyz fails and says "+text, func() error {
		if body, err := s.syncer.Readyz(); err == nil || !strings.Contains(body, text) {
			return fmt.Errorf("it says %q", body)
		}
		return nil
	})
}

// logLines returns the lines that the syncer has logged beyond an earlier Log.
func (s *scene) logLines(earlier string) []string {
	return slices.DeleteFunc(strings.Split(strings.TrimPrefix(s.syncer.Log(), earlier), "\n"), func(line string) bool { return line == "" })
}

// conditionMessage is the JSONPath of the message of one of a source's conditions.
func conditionMessage(conditionType string) string {
	return `{.status.conditions[?(@.type=="` + conditionType + `")].message}`
}

var (
	syncError  = conditionMessage(workload.ConditionSynced)
	imageField = "{.spec.template.spec.containers[0].image}"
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
