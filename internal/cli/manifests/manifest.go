package manifests

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/deploy"
	"github.com/syncer/syncer/internal/cli/access"
	"github.com/syncer/syncer/internal/cli/syncsettings"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

const documentSeparator = "---\n"

// Config describes one target's syncer.
type Config struct {
	Target           workload.Identity
	Namespace, Image string
	Replicas         int32
	Args             []string
	// Resources are those that the syncer may write in the cluster, and Shown those that it may only read.
	Resources, Shown []string
	// Streams adds the rights for logs, exec and the like.
	Streams bool
	// Webhooks adds the right to have tenants' webhooks see the pods that the cluster makes.
	Webhooks   bool
	Kubeconfig []byte
}

// ownsNamespace is false where the operator chose the namespace, which may then hold other things.
func (c Config) ownsNamespace() bool { return c.Namespace == c.Target.SyncerID() }

// manifest holds the objects of deploy/syncer.yaml. Values go into typed fields,
// never into text, so no value can change the document's structure.
type manifest struct {
	namespace          corev1.Namespace
	account            corev1.ServiceAccount
	token              corev1.Secret
	clusterRole        rbacv1.ClusterRole
	clusterRoleBinding rbacv1.ClusterRoleBinding
	role               rbacv1.Role
	roleBinding        rbacv1.RoleBinding
	kubeconfig         corev1.Secret
	deployment         appsv1.Deployment
	budget             policyv1.PodDisruptionBudget
	policy             networkingv1.NetworkPolicy
}

// objects lists the objects in the file's order.
func (m *manifest) objects() []metav1.Object {
	return []metav1.Object{
		&m.namespace, &m.account, &m.token, &m.clusterRole, &m.clusterRoleBinding, &m.role,
		&m.roleBinding, &m.kubeconfig, &m.deployment, &m.budget, &m.policy,
	}
}

func parseManifest(data []byte) (*manifest, error) {
	m := &manifest{}
	// A checkout may have given the embedded file Windows line endings.
	documents := bytes.Split(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\n"+documentSeparator))
	if len(documents) != len(m.objects()) {
		return nil, fmt.Errorf("the manifest has %d objects, not %d", len(documents), len(m.objects()))
	}
	for i, object := range m.objects() {
		if err := yaml.UnmarshalStrict(append(documents[i], '\n'), object); err != nil {
			return nil, fmt.Errorf("object %d of the manifest: %w", i+1, err)
		}
	}
	return m, nil
}

// newManifest returns the objects for one target, without its credentials.
func newManifest(config Config) (*manifest, error) {
	m, err := parseManifest(deploy.Syncer)
	if err != nil {
		return nil, err
	}
	m.rename(config.Target, config.Namespace)
	m.configurePod(config)
	m.configureReplicas(config)
	m.clusterRole.Rules = slices.Concat(m.clusterRole.Rules, rulesFor(config.Resources, syncedVerbs), rulesFor(config.Shown, shownVerbs))
	if config.Streams {
		m.clusterRole.Rules = append(m.clusterRole.Rules, streamRules...)
	}
	if config.Webhooks {
		m.clusterRole.Rules = append(m.clusterRole.Rules, rulesFor([]string{kube.MutatingWebhooks.String()}, syncedVerbs)...)
	}
	if !config.ownsNamespace() {
		// The Pod Security level would also bind whatever else runs there.
		m.namespace.Labels = nil
	}
	return m, nil
}

func renderManifest(config Config) ([]byte, error) {
	m, err := newManifest(config)
	if err != nil {
		return nil, err
	}
	// With data, unlike stringData, applying the manifest again changes nothing.
	m.kubeconfig.Data = map[string][]byte{"kubeconfig": config.Kubeconfig}

	var documents [][]byte
	for _, object := range m.objects() {
		if m.omits(object) {
			continue
		}
		content, err := contentOf(object)
		if err != nil {
			return nil, err
		}
		document, err := yaml.Marshal(content)
		if err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
	return bytes.Join(documents, []byte(documentSeparator)), nil
}

func contentOf(object metav1.Object) (map[string]any, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	delete(content, "status")
	if _, ok := object.(*corev1.Namespace); ok {
		delete(content, "spec")
	}
	return content, err
}

// omits reports whether an object is left out: a lone replica has no use for a budget.
func (m *manifest) omits(object metav1.Object) bool {
	return object == &m.budget && *m.deployment.Spec.Replicas < 2
}

// rename gives the objects the names that the stock plugin gives them.
func (m *manifest) rename(target workload.Identity, namespace string) {
	id := target.SyncerID()
	for _, object := range m.objects() {
		object.SetName(id)
		if object.GetNamespace() != "" {
			object.SetNamespace(namespace)
		}
	}
	m.namespace.Name = namespace
	m.token.Name, m.token.Annotations[corev1.ServiceAccountNameKey] = access.TokenSecretName(target), id
	m.role.Name, m.roleBinding.Name = target.DNSRoleID(), target.DNSRoleID()
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: id, Namespace: namespace}}
	m.clusterRoleBinding.RoleRef.Name, m.clusterRoleBinding.Subjects = id, subjects
	m.roleBinding.RoleRef.Name, m.roleBinding.Subjects = m.role.Name, subjects
}

func (m *manifest) configurePod(config Config) {
	id, spec := config.Target.SyncerID(), &m.deployment.Spec
	spec.Selector.MatchLabels["app"], spec.Template.Labels["app"] = id, id
	pod := &spec.Template.Spec
	m.budget.Spec.Selector, pod.TopologySpreadConstraints[0].LabelSelector = spec.Selector, spec.Selector
	m.policy.Spec.PodSelector = *spec.Selector
	pod.ServiceAccountName, pod.Volumes[0].Secret.SecretName = id, id
	container := &pod.Containers[0]
	container.Image = config.Image
	container.Args = slices.Concat(container.Args, []string{
		"--sync-target-name=" + config.Target.Name,
		"--sync-target-uid=" + string(config.Target.UID),
		"--from-cluster=" + config.Target.Cluster,
		"--dns-image=" + config.Image,
		"--shared-dns=true",
	}, config.Args)
}

func (m *manifest) configureReplicas(config Config) {
	spec := &m.deployment.Spec
	spec.Replicas = &config.Replicas
	if m.omits(&m.budget) {
		// With no budget to upset, the pod's readiness can tell of kcp as well.
		spec.Template.Spec.Containers[0].ReadinessProbe.HTTPGet.Path = "/readyz"
	}
	if !syncsettings.ElectsLeader(config.Args) {
		// Nothing else would keep the old pod and the new one from syncing at once.
		spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
	}
}

var streamRules = []rbacv1.PolicyRule{
	{APIGroups: []string{""}, Resources: []string{"pods/log"}, Verbs: []string{"get"}},
	{APIGroups: []string{""}, Resources: []string{"pods/attach", "pods/exec", "pods/portforward"}, Verbs: []string{"get", "create"}},
	{APIGroups: []string{""}, Resources: []string{"pods/eviction"}, Verbs: []string{"create"}},
	{APIGroups: []string{""}, Resources: []string{"pods/ephemeralcontainers"}, Verbs: []string{"patch"}},
	{APIGroups: []string{"metrics.k8s.io"}, Resources: []string{"pods"}, Verbs: []string{"list"}},
}

var syncedVerbs, shownVerbs = []string{"get", "list", "watch", "create", "patch", "delete"}, []string{"get", "list", "watch"}

// rulesFor returns one rule for each API group.
func rulesFor(resources, verbs []string) []rbacv1.PolicyRule {
	byGroup := map[string][]string{}
	for _, name := range resources {
		resource := schema.ParseGroupResource(name)
		byGroup[resource.Group] = append(byGroup[resource.Group], resource.Resource)
	}
	var rules []rbacv1.PolicyRule
	for _, group := range slices.Sorted(maps.Keys(byGroup)) {
		rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: byGroup[group], Verbs: verbs})
	}
	return rules
}

// Rights returns the rules that a manifest grants in the cluster, by namespace. Those for the whole cluster are under "".
func Rights(namespace string, resources []string) (map[string][]rbacv1.PolicyRule, error) {
	m, err := parseManifest(deploy.Syncer)
	if err != nil {
		return nil, err
	}
	return map[string][]rbacv1.PolicyRule{"": slices.Concat(rulesFor(resources, syncedVerbs), m.clusterRole.Rules), namespace: m.role.Rules}, nil
}
