package cli

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

// knownResource is a resource whose other names we know. The plugin never
// talks to the physical cluster, so it cannot ask.
type knownResource struct {
	group, plural, kind string
	shortNames          []string
}

func known(group, plural, kind string, shortNames ...string) knownResource {
	return knownResource{group, plural, kind, shortNames}
}

func (k knownResource) String() string {
	return schema.GroupResource{Group: k.group, Resource: k.plural}.String()
}

var builtinResources = []knownResource{
	known("", "configmaps", "ConfigMap", "cm"),
	known("", "endpoints", "Endpoints", "ep"),
	known("", "limitranges", "LimitRange", "limits"),
	known("", "persistentvolumeclaims", "PersistentVolumeClaim", "pvc"),
	known("", "persistentvolumes", "PersistentVolume", "pv"),
	known("", "pods", "Pod", "po"),
	known("", "podtemplates", "PodTemplate"),
	known("", "replicationcontrollers", "ReplicationController", "rc"),
	known("", "resourcequotas", "ResourceQuota", "quota"),
	known("", "secrets", "Secret"),
	known("", "serviceaccounts", "ServiceAccount", "sa"),
	known("", "services", "Service", "svc"),
	known("apps", "controllerrevisions", "ControllerRevision"),
	known("apps", "daemonsets", "DaemonSet", "ds"),
	known("apps", "deployments", "Deployment", "deploy"),
	known("apps", "replicasets", "ReplicaSet", "rs"),
	known("apps", "statefulsets", "StatefulSet", "sts"),
	known("autoscaling", "horizontalpodautoscalers", "HorizontalPodAutoscaler", "hpa"),
	known("batch", "cronjobs", "CronJob", "cj"),
	known("batch", "jobs", "Job"),
	known("discovery.k8s.io", "endpointslices", "EndpointSlice"),
	known("networking.k8s.io", "ingressclasses", "IngressClass"),
	known("networking.k8s.io", "ingresses", "Ingress", "ing"),
	known("networking.k8s.io", "networkpolicies", "NetworkPolicy", "netpol"),
	known("policy", "poddisruptionbudgets", "PodDisruptionBudget", "pdb"),
	known("scheduling.k8s.io", "priorityclasses", "PriorityClass", "pc"),
	known("storage.k8s.io", "storageclasses", "StorageClass", "sc"),
}

// defaultResources are what a target offers on current kcp. On kcp v0.11 the
// export root:compute:kubernetes decides.
var defaultResources = []string{
	"cronjobs.batch", "deployments.apps", "horizontalpodautoscalers.autoscaling", "ingresses.networking.k8s.io", "jobs.batch",
	"persistentvolumeclaims", "pods", "replicasets.apps", "services", "statefulsets.apps",
}

var apiVersionPattern = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?$`)

// resourceName is a name as typed: NAME, NAME.GROUP or NAME.VERSION.GROUP.
type resourceName struct {
	typed, name, group string
	qualified          bool
}

func parseResourceName(typed string) resourceName {
	n := resourceName{typed: typed}
	n.name, n.group, n.qualified = strings.Cut(strings.ToLower(typed), ".")
	if version, group, _ := strings.Cut(n.group, "."); apiVersionPattern.MatchString(version) {
		n.group = group
	}
	if n.group == "core" {
		n.group = ""
	}
	return n
}

func (n resourceName) matches(candidates []knownResource) []string {
	var found []string
	for _, k := range candidates {
		named := n.name == k.plural || n.name == strings.ToLower(k.kind) || slices.Contains(k.shortNames, n.name)
		if named && (!n.qualified || n.group == k.group) {
			found = append(found, k.String())
		}
	}
	return sortedSet(found)
}

// resolveResources turns typed names into PLURAL.GROUP, as RBAC needs them. The
// notes say where it had to guess.
func resolveResources(typed []string, imported []knownResource) (resources, notes []string, err error) {
	var errs []error
	for _, text := range splitList(typed) {
		resource, note, err := parseResourceName(text).resolve(imported)
		if err != nil {
			errs = append(errs, fmt.Errorf("--resources: %q %w", text, err))
			continue
		}
		resources = append(resources, resource)
		if note != "" {
			notes = append(notes, note)
		}
	}
	return sortedSet(resources), notes, errors.Join(errs...)
}

func (n resourceName) resolve(imported []knownResource) (resource, note string, err error) {
	found := n.matches(builtinResources)
	if len(found) == 0 {
		found = n.matches(imported)
	}
	switch {
	case len(found) == 1:
		return found[0], "", nil
	case len(found) > 1:
		return "", "", fmt.Errorf("is ambiguous; write one of %s", strings.Join(found, ", "))
	case !strings.Contains(n.group, "."):
		// The group of a custom resource always has a dot.
		return "", "", errors.New("is not a built-in resource that can be synced; write a custom resource as PLURAL.GROUP, such as widgets.example.com")
	case len(validation.IsDNS1035Label(n.name)) > 0 || len(validation.IsDNS1123Subdomain(n.group)) > 0:
		return "", "", errors.New("is not a resource name; write PLURAL.GROUP, such as widgets.example.com")
	}
	resource, note = n.custom()
	return resource, note, nil
}

// custom names a resource that no cluster has imported yet.
func (n resourceName) custom() (resource, note string) {
	resource = n.name + "." + n.group
	if strings.HasSuffix(n.name, "s") && !strings.HasSuffix(n.name, "ss") {
		return resource, ""
	}
	if unicode.IsUpper(rune(n.typed[0])) {
		plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Group: n.group, Kind: n.name})
		resource = plural.GroupResource().String()
	}
	return resource, fmt.Sprintf("took %q to mean %s, which must be the name that `kubectl get crds` shows in the cluster", n.typed, resource)
}

func sortedSet(lists ...[]string) []string {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}
