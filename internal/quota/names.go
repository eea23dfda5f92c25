package quota

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
)

// shortNames are what people type, in the order in which they are shown.
var shortNames = []struct {
	short string
	name  corev1.ResourceName
}{
	{"cpu", corev1.ResourceRequestsCPU}, {"memory", corev1.ResourceRequestsMemory}, {"storage", corev1.ResourceRequestsStorage},
	{"pods", corev1.ResourcePods}, {"loadbalancers", corev1.ResourceServicesLoadBalancers}, {"nodeports", corev1.ResourceServicesNodePorts},
	{"objects", Objects}, {"bytes", Bytes},
}

var (
	otherNames = []corev1.ResourceName{
		corev1.ResourceLimitsCPU, corev1.ResourceLimitsMemory, corev1.ResourceRequestsEphemeralStorage, corev1.ResourceLimitsEphemeralStorage,
		corev1.ResourceServices, corev1.ResourcePersistentVolumeClaims,
	}
	// extendedName is that of a device, such as requests.nvidia.com/gpu.
	extendedName = regexp.MustCompile(`^requests\.[a-z0-9.-]+/[a-z0-9._-]+$`)
)

// ParseName takes a short name, or a ResourceQuota's.
func ParseName(typed string) (corev1.ResourceName, error) {
	name := corev1.ResourceName(strings.ToLower(strings.TrimSpace(typed)))
	for _, known := range shortNames {
		if string(name) == known.short || name == known.name {
			return known.name, nil
		}
	}
	if slices.Contains(otherNames, name) || extendedName.MatchString(string(name)) && len(validation.IsQualifiedName(string(name))) == 0 {
		return name, nil
	}
	return "", fmt.Errorf("%.80q is none of cpu, memory, storage, pods, loadbalancers, nodeports, objects and bytes, "+
		"nor a name such as limits.memory or requests.nvidia.com/gpu", typed)
}

// ShortName is the inverse of ParseName.
func ShortName(name corev1.ResourceName) string {
	for _, known := range shortNames {
		if name == known.name {
			return known.short
		}
	}
	return string(name)
}

// ParseAmount takes a quantity, or "unlimited".
func ParseAmount(name corev1.ResourceName, typed string) (resource.Quantity, error) {
	if typed = strings.TrimSpace(typed); strings.EqualFold(typed, "unlimited") {
		return Unlimited, nil
	}
	amount, err := resource.ParseQuantity(typed)
	if err != nil {
		return amount, fmt.Errorf("%s must be a quantity such as 20, 500m or 8Gi, or unlimited, and not %.40q", ShortName(name), typed)
	}
	return amount, check(name, amount)
}

func check(name corev1.ResourceName, amount resource.Quantity) error {
	switch known, err := ParseName(string(name)); {
	case err != nil || known != name:
		return fmt.Errorf("%.80q is not a limit", name)
	case amount.Sign() < 0 || Count(name, amount) == Max:
		return fmt.Errorf("%s must be at least 0 and under 4Pi, or unlimited", ShortName(name))
	case !inThousandths(name) && amount.MilliValue()%1000 != 0:
		return fmt.Errorf("%s must be a whole number, not %g", ShortName(name), amount.AsApproximateFloat64())
	}
	return nil
}

// Format returns limits as ParseName and ParseAmount take them.
func Format(hard corev1.ResourceList) string {
	var items []string
	for _, name := range slices.Sorted(maps.Keys(hard)) {
		amount := hard[name]
		items = append(items, ShortName(name)+"="+strings.Replace(amount.String(), Unlimited.String(), "unlimited", 1))
	}
	return strings.Join(items, " ")
}
