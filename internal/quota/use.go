package quota

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	podresources "k8s.io/component-helpers/resource"
)

func inThousandths(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceRequestsCPU || name == corev1.ResourceLimitsCPU
}

// Count returns an amount in its smallest unit, and never more than Max.
func Count(name corev1.ResourceName, amount resource.Quantity) int64 {
	if amount.CmpInt64(Max) >= 0 {
		return Max
	}
	if inThousandths(name) {
		return min(amount.MilliValue(), Max)
	}
	return amount.Value()
}

// Amount is the inverse of Count, in the notation of another amount.
func Amount(name corev1.ResourceName, count int64, like resource.Quantity) resource.Quantity {
	if inThousandths(name) {
		return *resource.NewMilliQuantity(count, resource.DecimalSI)
	}
	return *resource.NewQuantity(count, like.Format)
}

// Add adds more to sum.
func Add(sum, more corev1.ResourceList) {
	for name, amount := range more {
		total := sum[name].DeepCopy()
		total.Add(amount)
		sum[name] = total
	}
}

// Requests returns what a pod takes of a node: CPU, memory, and its place among the pods.
func Requests(spec corev1.PodSpec) corev1.ResourceList { return Granted(&corev1.Pod{Spec: spec}) }

// Granted is Requests, or more if the pod's status says that its node has given it more.
func Granted(pod *corev1.Pod) corev1.ResourceList {
	all := podresources.PodRequests(pod, podresources.PodResourcesOptions{UseStatusResources: true})
	return corev1.ResourceList{corev1.ResourceCPU: *all.Cpu(), corev1.ResourceMemory: *all.Memory(), corev1.ResourcePods: resource.MustParse("1")}
}

// Report is the value of a workspace's annotation workload.AnnotationUsagePrefix.
type Report struct {
	Hard corev1.ResourceList `json:"hard"`
	Used corev1.ResourceList `json:"used"`
}

// ParseReport returns an empty one for any text that is none.
func ParseReport(text string) (r Report) {
	if json.Unmarshal([]byte(text), &r) != nil {
		return Report{}
	}
	maps.DeleteFunc(r.Hard, func(name corev1.ResourceName, amount resource.Quantity) bool { return check(name, amount) != nil })
	return r
}

func (r Report) String() string {
	data, _ := json.Marshal(r) // Quantities always encode.
	return string(data)
}

// Fullest returns the limit of which the largest share is used. One of zero that nothing uses does not count.
func (r Report) Fullest() (fullest corev1.ResourceName, share float64) {
	for _, name := range slices.Sorted(maps.Keys(r.Hard)) {
		limit := Count(name, r.Hard[name])
		if used := float64(Count(name, r.Used[name])) / float64(max(limit, 1)); used > share || fullest == "" && limit > 0 {
			fullest, share = name, used
		}
	}
	return fullest, share
}

var refusal = regexp.MustCompile(`exceeded quota: ` + Name + `, requested: (\S+), used: \S+, limited: [^\s"]+`)

// Explain leaves a namespace's share out of the cluster's refusal. That keeps changing, and is not the limit that the tenant knows.
func Explain(message string) string {
	return refusal.ReplaceAllString(message, "exceeded quota: the workspace has no room for $1 more; `kubectl kcp workload usage` shows its limits")
}

// IsFull reports whether a message to a tenant is about the workspace's quota, and not about one of their own.
func IsFull(message string) bool { return strings.Contains(message, "exceeded quota: the workspace ") }

// Requested reads what was asked for in the cluster's refusal by a namespace's share. It is nil for any other message.
func Requested(message string) (requested corev1.ResourceList) {
	match := refusal.FindStringSubmatch(message)
	if match == nil {
		return nil
	}
	requested = corev1.ResourceList{}
	for item := range strings.SplitSeq(match[1], ",") {
		name, text, _ := strings.Cut(item, "=")
		requested[corev1.ResourceName(name)], _ = resource.ParseQuantity(text) // The cluster has written it.
	}
	return requested
}
