package diagnose

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// Syncer is a Deployment that runs a syncer, however it was installed.
type Syncer struct {
	Deployment *appsv1.Deployment

	// The rest is read only for the syncer of a target that is checked.
	Pods   Fact[[]*Object]
	Lease  Fact[*coordinationv1.Lease]
	Access Fact[*Access]
	// Given holds its --resources by their full names.
	Given []string
	// StaleToken is true if it is known to hold another token than the one that kcp has for it.
	StaleToken bool
}

// NewSyncer recognises a syncer by its arguments, and returns nil for any other Deployment.
// A tenant's copy never counts, or a tenant could choose the image in a suggested command.
func NewSyncer(deployment *appsv1.Deployment) *Syncer {
	s := &Syncer{Deployment: deployment}
	if _, copied := deployment.Labels[workload.LabelTarget]; copied || s.flag("sync-target-name") == "" {
		return nil
	}
	return s
}

func (s *Syncer) container() corev1.Container {
	for _, c := range s.Deployment.Spec.Template.Spec.Containers {
		if slices.ContainsFunc(argumentsOf(c), func(a argument) bool { return a.name == "sync-target-name" }) {
			return c
		}
	}
	return corev1.Container{}
}

type argument struct{ name, value string }

// argumentsOf reads flags as the syncer does, after the kubelet has filled in the variables that the spec sets.
func argumentsOf(c corev1.Container) (parsed []argument) {
	variables := []string{"$$", "$"}
	for _, env := range c.Env {
		if env.ValueFrom == nil {
			variables = append(variables, "$("+env.Name+")", env.Value)
		}
	}
	args, expand := slices.Concat(c.Command, c.Args), strings.NewReplacer(variables...)
	for i, arg := range args {
		name, value, assigned := strings.Cut(arg, "=")
		if !strings.HasPrefix(name, "-") {
			continue
		}
		if !assigned {
			if value = "true"; i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
				value = args[i+1]
			}
		}
		if name = strings.ReplaceAll(strings.TrimLeft(name, "-"), "_", "-"); name == "r" {
			name = "resources"
		}
		parsed = append(parsed, argument{name, expand.Replace(value)})
	}
	return parsed
}

// flag returns the last value of a flag, or "".
func (s *Syncer) flag(name string) (value string) {
	for _, a := range argumentsOf(s.container()) {
		if a.name == name {
			value = a.value
		}
	}
	return value
}

// Resources returns the values of --resources.
func (s *Syncer) Resources() (resources []string) {
	for _, a := range argumentsOf(s.container()) {
		if a.name == "resources" {
			resources = append(resources, strings.Fields(strings.ReplaceAll(a.value, ",", " "))...)
		}
	}
	return resources
}

// extraArgs returns the arguments that sync writes only when given them as --syncer-arg.
func (s *Syncer) extraArgs() (args []string) {
	written := append([]string{
		"from-kubeconfig", "from-cluster", "sync-target-name", "sync-target-uid", "resources", "dns-image", "relay-events",
	}, passedOn...)
	for _, a := range argumentsOf(s.container()) {
		if !slices.Contains(written, a.name) && (a.name != "shared-dns" || a.value != "true") {
			args = append(args, "--"+a.name+"="+a.value)
		}
	}
	return args
}

// Identity returns the target that the arguments name.
func (s *Syncer) Identity() workload.Identity {
	return workload.Identity{Cluster: s.flag("from-cluster"), Name: s.flag("sync-target-name"), UID: types.UID(s.flag("sync-target-uid"))}
}

// isFor also holds for a syncer of an earlier registration, and for one with a mistyped name or workspace.
func (s *Syncer) isFor(id workload.Identity) bool {
	own := s.Identity()
	return id.UID != "" && own.UID == id.UID || own.Name == id.Name && own.Cluster == id.Cluster
}

// fromManifest reports whether applying the output of sync is how this syncer is installed.
func (s *Syncer) fromManifest() bool {
	name, found := strings.CutPrefix(s.Deployment.Name, "kcp-syncer-"+s.Identity().Name+"-")
	return found && len(name) == 8 && s.helmRelease() == nil
}

// helmRelease returns the arguments that name the release which installed this syncer, or nil.
func (s *Syncer) helmRelease() []string {
	annotations := s.Deployment.Annotations
	if name := annotations["meta.helm.sh/release-name"]; name != "" {
		return []string{name, "--namespace=" + annotations["meta.helm.sh/release-namespace"]}
	}
	return nil
}

// existingSecret returns the Secret with its kubeconfig, if that is not the chart's own.
func (s *Syncer) existingSecret() string {
	for _, volume := range s.Deployment.Spec.Template.Spec.Volumes {
		if volume.Name == "kcp-config" && volume.Secret != nil && volume.Secret.SecretName != s.Deployment.Name {
			return volume.Secret.SecretName
		}
	}
	return ""
}

func (s *Syncer) String() string { return s.Deployment.Namespace + "/" + s.Deployment.Name }

func (s *Syncer) args(verb string, rest ...string) []string {
	return append([]string{verb, "deployments/" + s.Deployment.Name, "--namespace=" + s.Deployment.Namespace}, rest...)
}
