// Package resourcename turns the names that people type for a resource into exact ones.
package resourcename

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/syncer/syncer/internal/cli/arguments"
)

// Resource is a resource whose other names we know. The plugin never
// talks to the physical cluster, so it cannot ask.
type Resource struct {
	group, plural, kind string
	shortNames          []string
}

// Known describes a resource.
func Known(group, plural, kind string, shortNames ...string) Resource {
	return Resource{group, plural, kind, shortNames}
}

func (k Resource) String() string {
	return schema.GroupResource{Group: k.group, Resource: k.plural}.String()
}

// Builtin are the kinds of Kubernetes itself that can be synced.
var Builtin = []Resource{
	Known("", "configmaps", "ConfigMap", "cm"),
	Known("", "endpoints", "Endpoints", "ep"),
	Known("", "limitranges", "LimitRange", "limits"),
	Known("", "persistentvolumeclaims", "PersistentVolumeClaim", "pvc"),
	Known("", "persistentvolumes", "PersistentVolume", "pv"),
	Known("", "pods", "Pod", "po"),
	Known("", "podtemplates", "PodTemplate"),
	Known("", "replicationcontrollers", "ReplicationController", "rc"),
	Known("", "resourcequotas", "ResourceQuota", "quota"),
	Known("", "secrets", "Secret"),
	Known("", "serviceaccounts", "ServiceAccount", "sa"),
	Known("", "services", "Service", "svc"),
	Known("apps", "controllerrevisions", "ControllerRevision"),
	Known("apps", "daemonsets", "DaemonSet", "ds"),
	Known("apps", "deployments", "Deployment", "deploy"),
	Known("apps", "replicasets", "ReplicaSet", "rs"),
	Known("apps", "statefulsets", "StatefulSet", "sts"),
	Known("autoscaling", "horizontalpodautoscalers", "HorizontalPodAutoscaler", "hpa"),
	Known("batch", "cronjobs", "CronJob", "cj"),
	Known("batch", "jobs", "Job"),
	Known("discovery.k8s.io", "endpointslices", "EndpointSlice"),
	Known("networking.k8s.io", "ingressclasses", "IngressClass"),
	Known("networking.k8s.io", "ingresses", "Ingress", "ing"),
	Known("networking.k8s.io", "networkpolicies", "NetworkPolicy", "netpol"),
	Known("policy", "poddisruptionbudgets", "PodDisruptionBudget", "pdb"),
	Known("scheduling.k8s.io", "priorityclasses", "PriorityClass", "pc"),
	Known("storage.k8s.io", "storageclasses", "StorageClass", "sc"),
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

func (n resourceName) matches(candidates []Resource) []string {
	var found []string
	for _, k := range candidates {
		named := n.name == k.plural || n.name == strings.ToLower(k.kind) || slices.Contains(k.shortNames, n.name)
		if named && (!n.qualified || n.group == k.group) {
			found = append(found, k.String())
		}
	}
	return sets.List(sets.New(found...))
}

// Resolve turns typed names into PLURAL.GROUP, as RBAC needs them. The
// notes say where it had to guess.
func Resolve(typed []string, imported []Resource) (resources, notes []string, err error) {
	var errs []error
	for _, text := range arguments.SplitList(typed) {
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
	return sets.List(sets.New(resources...)), notes, errors.Join(errs...)
}

func (n resourceName) resolve(imported []Resource) (resource, note string, err error) {
	found := n.matches(Builtin)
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
		return "", "", errors.New("is not a built-in resource that can be synced; write a custom resource as PLURAL.GROUP, " +
			"such as widgets.example.com")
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

// Match returns the candidates that a typed name can mean, as PLURAL.GROUP.
func Match(typed string, candidates []Resource) []string {
	return parseResourceName(typed).matches(candidates)
}
