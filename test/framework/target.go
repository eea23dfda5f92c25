package framework

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework/launch"
)

// TargetOptions says how to run `workload sync`. The zero value gives its defaults.
type TargetOptions struct {
	// Name defaults to "west".
	Name      string
	Resources []string
	// Lean replaces the default resources by Deployments and Services. Each API
	// costs kcp seconds of CPU, and memory that it never gives back.
	Lean bool
	// APIExports, on kcp v0.11, replaces the default root:compute:kubernetes.
	// Empty but not nil, it leaves only the location's own export.
	APIExports []string
	// Labels are key=value.
	Labels []string
	// Flags are any further flags.
	Flags []string
	// StockPlugin runs kcp v0.11's own plugin, whose manifest has the stock RBAC.
	StockPlugin bool
	// PluginProgram is another build of our plugin, such as an earlier release's.
	PluginProgram string
	// Cluster defaults to the Env's.
	Cluster *Cluster
}

func (o TargetOptions) args(file string) []string {
	args := []string{"sync", o.Name, "--syncer-image=example.com/syncer:test", "--output-file=" + file}
	if o.Lean {
		args = append(args, "--replace-resources", "--resources=deployments.apps,services")
	}
	if len(o.Resources) > 0 {
		args = append(args, "--resources="+strings.Join(o.Resources, ","))
	}
	if o.APIExports != nil {
		args = append(args, "--apiexports="+strings.Join(o.APIExports, ","))
	}
	if len(o.Labels) > 0 {
		args = append(args, "--labels="+strings.Join(o.Labels, ","))
	}
	return append(args, o.Flags...)
}

// Target is a registered cluster whose manifest has been applied.
type Target struct {
	workload.Identity
	Cluster  *Cluster
	Manifest *launch.Manifest
	// ManifestFile is what `workload sync` wrote.
	ManifestFile string

	env *Env
}

// Register runs `workload sync` in the location workspace and applies the
// manifest to the cluster. It starts no syncer.
func (e *Env) Register(options TargetOptions) *Target {
	e.t.Helper()
	options.Name = cmp.Or(options.Name, "west")
	file := filepath.Join(e.Dir, e.Unique(options.Name)+".yaml")
	if options.StockPlugin {
		e.Location.StockPlugin(append([]string{"workload"}, options.args(file)...)...)
	} else {
		Must(e.t, e.Location.Run(Command{Path: cmp.Or(options.PluginProgram, pluginProgram()), Args: options.args(file)}).Err)
	}
	target := e.Registered(options.Name, file, cmp.Or(options.Cluster, e.Cluster))
	// Validating costs kubectl a download of OpenAPI, so the tests of the manifest do that once for all.
	target.Cluster.Kubectl("apply", "--validate=false", "-f", file)
	return target
}

// Registered returns a target for which the test has run `workload sync` itself.
func (e *Env) Registered(name, manifestFile string, cluster *Cluster) *Target {
	e.t.Helper()
	target := &Target{Identity: workload.Identity{Name: name}, Cluster: cluster, ManifestFile: manifestFile, env: e}
	data, err := os.ReadFile(manifestFile)
	Must(e.t, err)
	target.Manifest, err = launch.ParseManifest(data)
	Must(e.t, err)
	target.Identity = target.Get().Identity()
	e.targets = append(e.targets, target)
	return target
}

// Namespace returns the syncer's own namespace in the cluster.
func (t *Target) Namespace() string { return t.Manifest.Deployment.Namespace }

// Resolver returns the name of the Deployment that answers its workspaces' DNS queries.
func (t *Target) Resolver() string {
	return "kcp-resolver" + strings.TrimPrefix(t.SyncerID(), "kcp-syncer-"+t.Name)
}

// Get returns the SyncTarget.
func (t *Target) Get() *workload.SyncTarget {
	t.env.t.Helper()
	target, err := t.TryGet()
	Must(t.env.t, err)
	return target
}

// TryGet returns the SyncTarget, or why it cannot be read.
func (t *Target) TryGet() (*workload.SyncTarget, error) {
	object, err := t.env.Location.Dynamic.Resource(workload.SyncTargets).Get(t.env.t.Context(), t.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	target := &workload.SyncTarget{}
	return target, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, target)
}

// AwaitCondition waits until a condition of the SyncTarget has a status, and a
// message that contains some text.
func (t *Target) AwaitCondition(conditionType string, status corev1.ConditionStatus, text string) (c workload.Condition) {
	t.env.t.Helper()
	Eventually(t.env.t, fmt.Sprintf("%s is %s with %q", conditionType, status, text), func() error {
		target, err := t.TryGet()
		if err != nil {
			return err
		}
		if c = target.Condition(conditionType); c.Status != status || !strings.Contains(c.Message, text) {
			return fmt.Errorf("conditions are %+v", target.Status.Conditions)
		}
		return nil
	})
	return c
}

// DownstreamNamespace returns the namespace that holds, or will hold, the
// copies of a tenant's namespace.
func (t *Target) DownstreamNamespace(tenant *Workspace, namespace string) string {
	t.env.t.Helper()
	// A namespace adopted from an earlier registration keeps the name it had.
	for _, existing := range t.DownstreamNamespaces() {
		locator, err := workload.ParseLocator(existing.Annotations[workload.AnnotationLocator])
		if err == nil && locator.Cluster == tenant.Cluster && locator.Namespace == namespace {
			return existing.Name
		}
	}
	return workload.Locator{SyncTarget: t.Identity, Cluster: tenant.Cluster, Namespace: namespace}.DownstreamNamespace()
}

// DownstreamNamespaces returns every namespace that holds this target's copies.
func (t *Target) DownstreamNamespaces() []corev1.Namespace {
	t.env.t.Helper()
	namespaces, err := t.listNamespaces(t.env.t.Context())
	Must(t.env.t, err)
	return namespaces
}

func (t *Target) listNamespaces(ctx context.Context) ([]corev1.Namespace, error) {
	list, err := t.Cluster.Kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: workload.LabelTarget + "=" + t.Key()})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}
