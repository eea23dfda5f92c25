//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
)

var (
	placedClaims = schema.GroupVersionResource{Version: "v1", Resource: "persistentvolumeclaims"}
	locations    = schema.GroupVersionResource{Group: "scheduling.kcp.io", Version: "v1alpha1", Resource: "locations"}
)

const (
	dataClaim = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`
	onceJob   = `{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: job}]}}}}`
)

// selectTarget returns the flags with which a tenant binds to the target labelled name=NAME alone.
func selectTarget(t *testing.T, env *framework.Env, name string) []string {
	t.Helper()
	if !env.IsV011() {
		return []string{"--selector=name=" + name}
	}
	place{t, env.Location.Client, ""}.create(locations, fmt.Sprintf(`
apiVersion: scheduling.kcp.io/v1alpha1
kind: Location
metadata: {name: %[1]s, labels: {name: %[1]s}}
spec:
  resource: {group: workload.kcp.io, version: v1alpha1, resource: synctargets}
  instanceSelector: {matchLabels: {name: %[1]s}}
`, name))
	return []string{"--name=" + name, "--location-selectors=name=" + name}
}

// fleet is a location with several running syncers, and one tenant.
type fleet struct {
	t       *testing.T
	env     *framework.Env
	tenant  *framework.Workspace
	members map[string]*scene
	// syncFlags are for every member.
	syncFlags []string
}

func newFleet(t *testing.T, env *framework.Env) *fleet {
	return &fleet{t: t, env: env, members: map[string]*scene{}}
}

// prepare registers a target, labelled with its name. Its syncer is left to be started.
func (f *fleet) prepare(name string, cluster *framework.Cluster, resources ...string) *scene {
	f.t.Helper()
	s := prepareScene(f.t, f.env, sceneOptions{
		resources: resources,
		target:    framework.TargetOptions{Name: name, Cluster: cluster, Labels: []string{"name=" + name}, Flags: f.syncFlags},
		syncer: framework.SyncerOptions{Flags: []string{
			"--downstream-namespace-clean-delay=1s", "--heartbeat-interval=5s", "--removal-grace=5s", "--sweep-grace=2s", shortLease,
		}},
	})
	s.tenant, f.members[name] = f.tenant, s
	return s
}

func (f *fleet) join(name string, cluster *framework.Cluster, resources ...string) *scene {
	f.t.Helper()
	return f.start(f.prepare(name, cluster, resources...))
}

func (f *fleet) start(s *scene) *scene {
	f.t.Helper()
	s.syncer.Start()
	s.syncer.AwaitReady()
	s.target.AwaitCondition(workload.ConditionReady, corev1.ConditionTrue, "")
	return s
}

// bind spreads the tenant's namespaces, so that each can be a case of its own.
func (f *fleet) bind(flags ...string) {
	f.t.Helper()
	if !f.env.IsV011() {
		flags = append(flags, "--spread")
	}
	f.tenant = f.env.NewTenant(flags...)
	for _, s := range f.members {
		s.tenant = f.tenant
	}
}

func (f *fleet) up(namespace string) place { return place{f.t, f.tenant.Client, namespace} }

// annotate sets annotations, given as KEY=VALUE or as KEY to remove it.
func (p place) annotate(resource schema.GroupVersionResource, name string, pairs ...string) {
	p.t.Helper()
	annotations := map[string]*string{}
	for _, pair := range pairs {
		key, value, set := strings.Cut(pair, "=")
		if annotations[key] = nil; set {
			annotations[key] = &value
		}
	}
	data, err := json.Marshal(annotations)
	framework.Must(p.t, err)
	p.patch(resource, name, `{"metadata":{"annotations":`+string(data)+`}}`)
}

func (f *fleet) placement(namespace string) workload.Placement {
	f.t.Helper()
	placement, _ := workload.ParsePlacement(f.up("").get(namespaces, namespace).GetAnnotations()[workload.AnnotationPlacementPrefix+f.env.Location.Cluster])
	return placement
}

// is returns a check that a namespace is on a target, or with "" on none, and that its placement contains some text.
func (f *fleet) is(namespace, target, text string) func() error {
	return func() error {
		p := f.placement(namespace)
		if on := p.Target != nil && p.Target.Name == target || p.Target == nil && target == "" && p.Reason != ""; !on || !strings.Contains(p.String(), text) {
			return fmt.Errorf("the placement of %s is %s", namespace, p)
		}
		return nil
	}
}

func (f *fleet) await(namespace, target, text string) {
	f.t.Helper()
	framework.Within(f.t, 2*framework.Patience, fmt.Sprintf("%s is on %q with %q", namespace, target, text), f.is(namespace, target, text))
}

// run starts a Deployment in a new namespace, and waits until it is ready.
func (f *fleet) run(namespace string) {
	f.t.Helper()
	f.up("").create(namespaces, namespaceYAML(namespace))
	f.up(namespace).create(deployments, deploymentYAML("web", 1))
	f.up(namespace).await(deployments, "web", "{.status.readyReplicas}", "1")
}

func (f *fleet) requireListed(pattern string) {
	f.t.Helper()
	framework.Eventually(f.t, "the list matches "+pattern, func() error {
		if table := f.env.Location.Plugin("list"); !regexp.MustCompile(pattern).MatchString(table) {
			return errors.New(table)
		}
		return nil
	})
}
