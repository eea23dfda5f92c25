package isolation

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/syncer/syncer/pkg/apis/workload"
)

const (
	enforceLabel = "pod-security.kubernetes.io/enforce"
	none         = "none"
	public       = "public"
)

// Options are the operator's choices, as typed. Messages name each by its flag.
type Options struct {
	// PodSecurity is a level, or "none" to leave it to the cluster.
	PodSecurity string
	// Labels and Quota are KEY=VALUE, one or several in each string.
	Labels, Quota []string
	NetworkPolicy bool
	// IngressNamespaces are label selectors. Without one, every namespace that is no tenant's may connect.
	IngressNamespaces []string
	// IngressCIDRs may connect too. "public" stands for the public IPv4 addresses.
	IngressCIDRs []string
}

// DefaultOptions keep workspaces apart.
func DefaultOptions() Options {
	return Options{PodSecurity: "baseline", NetworkPolicy: true, IngressCIDRs: []string{public}}
}

// Settings are parsed Options.
type Settings struct {
	labels    map[string]string
	quota     corev1.ResourceList
	policy    bool
	selectors []metav1.LabelSelector
	cidrs     []string
}

// Parse returns every mistake at once.
func (o Options) Parse() (Settings, error) {
	s := Settings{labels: map[string]string{}, quota: corev1.ResourceList{}, policy: o.NetworkPolicy}
	return s, errors.Join(
		eachPair("--namespace-labels", o.Labels, s.addLabel), eachPair("--namespace-quota", o.Quota, s.addQuota),
		s.setPodSecurity(o.PodSecurity), s.setSelectors(o.IngressNamespaces), s.setCIDRs(o.IngressCIDRs),
	)
}

var spacedEquals = regexp.MustCompile(`[ \t]*=[ \t]*`)

func split(values []string) []string {
	joined := spacedEquals.ReplaceAllString(strings.Join(values, ","), "=")
	return strings.FieldsFunc(joined, func(r rune) bool { return strings.ContainsRune(", \t\r\n\ufeff", r) })
}

func eachPair(flag string, values []string, add func(key, value string) error) error {
	var problems []error
	for _, item := range split(values) {
		key, value, found := strings.Cut(item, "=")
		if invalid := validation.IsQualifiedName(key); !found {
			problems = append(problems, fmt.Errorf("%s: %q must be KEY=VALUE", flag, item))
		} else if len(invalid) > 0 {
			problems = append(problems, fmt.Errorf("%s: %q: %s", flag, item, invalid[0]))
		} else if err := add(key, value); err != nil {
			problems = append(problems, fmt.Errorf("%s: %q: %w", flag, item, err))
		}
	}
	return errors.Join(problems...)
}

func (s *Settings) addLabel(key, value string) error {
	switch invalid := validation.IsValidLabelValue(value); {
	case len(invalid) > 0:
		return errors.New(invalid[0])
	case key == enforceLabel:
		return errors.New("use --pod-security")
	case reserved(key):
		return errors.New("that label identifies the namespace, and cannot be set")
	}
	s.labels[key] = value
	return nil
}

func reserved(label string) bool {
	return slices.Contains([]string{workload.LabelTarget, workload.LabelTenant, workload.LabelWorkspace, workload.LabelNamespace, corev1.LabelMetadataName}, label)
}

func (s *Settings) addQuota(key, value string) error {
	quantity, err := resource.ParseQuantity(value)
	if err != nil || quantity.Sign() < 0 {
		return errors.New("the value must be a quantity such as 20, 500m or 8Gi")
	}
	s.quota[corev1.ResourceName(key)] = quantity
	return nil
}

func (s *Settings) setPodSecurity(typed string) error {
	switch level := strings.ToLower(strings.TrimSpace(typed)); level {
	case "privileged", "baseline", "restricted":
		s.labels[enforceLabel] = level
	case none:
	default:
		return fmt.Errorf("--pod-security %q must be baseline, restricted, privileged or none", typed)
	}
	return nil
}

func (s *Settings) setSelectors(typed []string) error {
	var problems []error
	for _, text := range typed {
		if strings.EqualFold(strings.TrimSpace(text), none) {
			continue
		}
		selector, err := metav1.ParseToLabelSelector(text)
		if err != nil {
			problems = append(problems, fmt.Errorf("--ingress-namespaces %q must be a label selector such as %s=ingress-nginx, or none: %w", text,
				corev1.LabelMetadataName, err))
			continue
		}
		s.selectors = append(s.selectors, *selector)
	}
	if len(typed) == 0 {
		s.selectors = []metav1.LabelSelector{{}}
	}
	return errors.Join(problems...)
}

func (s *Settings) setCIDRs(typed []string) error {
	var problems []error
	for _, text := range split(typed) {
		prefix, err := netip.ParsePrefix(text)
		switch {
		case strings.EqualFold(text, none):
		case strings.EqualFold(text, public):
			s.cidrs = append(s.cidrs, public)
		case err != nil:
			problems = append(problems, fmt.Errorf("--ingress-cidrs: %q must be a range such as 10.0.0.0/24, or public, or none", text))
		default:
			s.cidrs = append(s.cidrs, prefix.Masked().String())
		}
	}
	return errors.Join(problems...)
}

// Labels returns the labels of an isolated namespace.
func (s Settings) Labels() map[string]string { return maps.Clone(s.labels) }

// Annotations returns the annotations of an isolated namespace.
func (s Settings) Annotations() map[string]string {
	return map[string]string{workload.AnnotationIsolated: "true", annotationLabels: strings.Join(slices.Sorted(maps.Keys(s.labels)), ",")}
}

// WantsPolicy reports whether namespaces get a NetworkPolicy.
func (s Settings) WantsPolicy() bool { return s.policy }

// WantsQuota reports whether namespaces get a ResourceQuota.
func (s Settings) WantsQuota() bool { return len(s.quota) > 0 }

// exposes reports whether Services may be opened to the world outside, which an operator refuses by leaving out "public".
func (s Settings) exposes() bool { return s.policy && slices.Contains(s.cidrs, public) }

// NamedCIDRs returns the ranges that the operator has admitted by number, such as those of the nodes.
func (s Settings) NamedCIDRs() []string {
	return slices.DeleteFunc(slices.Clone(s.cidrs), func(cidr string) bool { return cidr == public })
}
