package translate

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// podPaths leads from each kind that runs pods to the object that holds their metadata and spec.
var podPaths = map[schema.GroupResource][]string{
	kube.Pods:         {},
	kube.Deployments:  {"spec", "template"},
	kube.ReplicaSets:  {"spec", "template"},
	kube.StatefulSets: {"spec", "template"},
	kube.DaemonSets:   {"spec", "template"},
	kube.Jobs:         {"spec", "template"},
	kube.CronJobs:     {"spec", "jobTemplate", "spec", "template"},
	kube.Controllers:  {"spec", "template"},
}

// PodKind returns the resource of a built-in kind that RunsPods.
func PodKind(apiVersion, kind string) (schema.GroupResource, bool) {
	resource := schema.GroupResource{Group: schema.FromAPIVersionAndKind(apiVersion, kind).Group, Resource: strings.ToLower(kind) + "s"}
	return resource, RunsPods(resource)
}

// PodEnv is what a pod spec needs from outside its own object. It is stored in stamps.
type PodEnv struct {
	// TokenSecret names, upstream, the Secret with the account's token.
	TokenSecret string `json:"token,omitempty"`
	// Automount is the account's automountServiceAccountToken.
	Automount bool `json:"automount,omitempty"`
	// PullSecrets are the account's, by their upstream names.
	PullSecrets []string `json:"pullSecrets,omitempty"`
	// Nameserver is the workspace's resolver, or empty to leave DNS to the cluster.
	Nameserver string `json:"dns,omitempty"`
	// Account is set if the downward API asks for the account's name, which the copy's own field does not have.
	Account string `json:"account,omitempty"`
	// AccountCopied is true where the cluster has copies of ServiceAccounts to run as.
	AccountCopied bool `json:"accountCopied,omitempty"`
}

// Needs is what a source's pods ask for.
type Needs struct {
	Account string
	DNS     bool
	// ReadsAccount is true when the downward API asks for the account's name.
	ReadsAccount bool

	automount *bool
	projected bool
}

// Token reports whether the pods get a token, given their account's own setting.
func (n Needs) Token(accountAutomount bool) bool { return n.projected || n.mounts(accountAutomount) }

func (n Needs) mounts(accountAutomount bool) bool {
	if n.automount != nil {
		return *n.automount
	}
	return accountAutomount
}

// RunsPods reports whether a kind carries a pod spec.
func RunsPods(resource schema.GroupResource) bool { return podPaths[resource] != nil }

// FixedPods reports whether a kind's pod spec is immutable, so that its copy
// must keep the PodEnv that it was created with.
func FixedPods(resource schema.GroupResource) bool {
	return resource == kube.Pods || resource == kube.Jobs
}

// PodNeeds reads the needs of a source whose kind RunsPods.
func PodNeeds(resource schema.GroupResource, source *kube.Object) Needs {
	return needsOf(child(child(source.Content("status"), podPaths[resource]...), "spec"))
}

func needsOf(spec kube.Map) Needs {
	policy := corev1.DNSPolicy(cmp.Or(text(spec, "dnsPolicy"), string(corev1.DNSClusterFirst)))
	needs := Needs{
		Account: cmp.Or(text(spec, "serviceAccountName"), text(spec, "serviceAccount"), "default"),
		DNS:     policy == corev1.DNSClusterFirstWithHostNet || policy == corev1.DNSClusterFirst && spec["hostNetwork"] != true,
		projected: slices.ContainsFunc(projections(spec), func(source kube.Map) bool {
			return source["serviceAccountToken"] != nil
		}),
	}
	needs.ReadsAccount = len(variablesFrom(spec, accountField)) > 0
	if automount, ok := spec["automountServiceAccountToken"].(bool); ok {
		needs.automount = &automount
	}
	return needs
}

func adaptPods(in Input, object kube.Map) error {
	if !RunsPods(in.Key.Resource) {
		return nil
	}
	pod := child(object, podPaths[in.Key.Resource]...)
	spec := child(pod, "spec")
	if spec == nil {
		return nil
	}
	needs := needsOf(spec)
	if in.Env.Account != "" {
		pinVariables(spec, accountField, in.Env.Account)
	}
	addPullSecrets(spec, in.Env.PullSecrets)
	eachReference(spec, rename)
	pinNamespace(pod, in.Key.Namespace)
	for _, volume := range items(spec, "volumes") {
		mapNamespace(in, child(volume, "ephemeral", "volumeClaimTemplate", "spec", "dataSourceRef"), "namespace")
		if csi := child(volume, "csi"); csi != nil && in.CheckDriver != nil {
			if err := in.CheckDriver(text(csi, "driver")); err != nil {
				return err
			}
		}
	}
	mapAffinityNamespaces(in, spec)
	if needs.DNS && in.Env.Nameserver != "" {
		useResolver(spec, in.Env.Nameserver, in.Key.Namespace)
	}
	return useWorkspaceAccount(in, spec, needs)
}

func containers(spec kube.Map) []kube.Map {
	return slices.Concat(items(spec, "containers"), items(spec, "initContainers"), items(spec, "ephemeralContainers"))
}

// projections returns the sources of all projected volumes.
func projections(spec kube.Map) []kube.Map {
	var sources []kube.Map
	for _, volume := range items(spec, "volumes") {
		sources = append(sources, items(child(volume, "projected"), "sources")...)
	}
	return sources
}

// addPullSecrets follows Kubernetes: the account's apply only to a pod that names none.
func addPullSecrets(spec kube.Map, names []string) {
	if len(list(spec, "imagePullSecrets")) > 0 {
		return
	}
	for _, name := range names {
		if findItem(spec, "imagePullSecrets", "name", name) == nil {
			appendItem(spec, "imagePullSecrets", kube.Map{"name": name})
		}
	}
}

const accountField = "spec.serviceAccountName"

// variablesFrom returns those that the downward API fills from a field.
func variablesFrom(spec kube.Map, fieldPath string) (variables []kube.Map) {
	for _, container := range containers(spec) {
		for _, env := range items(container, "env") {
			if text(child(env, "valueFrom", "fieldRef"), "fieldPath") == fieldPath {
				variables = append(variables, env)
			}
		}
	}
	return variables
}

func pinVariables(spec kube.Map, fieldPath, value string) {
	for _, env := range variablesFrom(spec, fieldPath) {
		delete(env, "valueFrom")
		env["value"] = value
	}
}

// pinNamespace makes the downward API give the namespace that the tenant knows.
func pinNamespace(pod kube.Map, namespace string) {
	const fieldPath = "metadata.namespace"
	spec := child(pod, "spec")
	pinVariables(spec, fieldPath, namespace)
	// A volume cannot hold a literal, so it reads one from an annotation.
	for _, holder := range append(items(spec, "volumes"), projections(spec)...) {
		for _, file := range items(child(holder, "downwardAPI"), "items") {
			if reference := child(file, "fieldRef"); text(reference, "fieldPath") == fieldPath {
				reference["fieldPath"] = "metadata.annotations['" + workload.AnnotationNamespace + "']"
				ensureChild(pod, "metadata", "annotations")[workload.AnnotationNamespace] = namespace
			}
		}
	}
}

// mapAffinityNamespaces keeps pod affinity within the workspace.
func mapAffinityNamespaces(in Input, spec kube.Map) {
	walk(spec["affinity"], func(term kube.Map) {
		if term["topologyKey"] == nil {
			return
		}
		mapNamespace(in, term, "namespaces")
		mapNamespace(in, child(term, "namespaceSelector", "matchLabels"), corev1.LabelMetadataName)
		for _, requirement := range items(child(term, "namespaceSelector"), "matchExpressions") {
			if text(requirement, "key") == corev1.LabelMetadataName {
				mapNamespace(in, requirement, "values")
			}
		}
		if child(term, "namespaceSelector") != nil {
			ensureChild(term, "namespaceSelector", "matchLabels")[workload.LabelTenant] = in.Settings.Target.TenantID(in.Key.Cluster)
		}
	})
}

// useResolver spells out what ClusterFirst means, with the tenant's own dnsConfig merged in.
func useResolver(spec kube.Map, nameserver, namespace string) {
	spec["dnsPolicy"] = string(corev1.DNSNone)
	config := ensureChild(spec, "dnsConfig")
	config["nameservers"] = mergeTexts(maxNameservers, []any{nameserver}, list(config, "nameservers"))
	searches := []any{namespace + ".svc.cluster.local", "svc.cluster.local", "cluster.local"}
	config["searches"] = mergeTexts(maxSearches, searches, list(config, "searches"))
	if findItem(config, "options", "name", "ndots") == nil {
		appendItem(config, "options", kube.Map{"name": "ndots", "value": "5"})
	}
}

// Nameserver returns the resolver that a copy's pods ask first, or "" if they leave DNS to the cluster.
func Nameserver(resource schema.GroupResource, copied *kube.Object) string {
	spec := child(child(copied.Content("status"), podPaths[resource]...), "spec")
	servers := list(child(spec, "dnsConfig"), "nameservers")
	if text(spec, "dnsPolicy") != string(corev1.DNSNone) || len(servers) == 0 {
		return ""
	}
	first, _ := servers[0].(string)
	return first
}

// The cluster refuses a dnsConfig with more.
const maxNameservers, maxSearches = 3, 32

// mergeTexts drops duplicates and what is over the limit, as the kubelet does.
func mergeTexts(limit int, merged, more []any) []any {
	for _, value := range more {
		if name, isText := value.(string); len(merged) < limit && (!isText || !slices.Contains(merged, any(name))) {
			merged = append(merged, value)
		}
	}
	return merged
}
