package netpolicy

import (
	"maps"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// MaxSelectors bounds what Without returns, since each becomes a policy.
const MaxSelectors = 100

func requiring(key string, operator metav1.LabelSelectorOperator, values ...string) metav1.LabelSelector {
	return metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: key, Operator: operator, Values: values}}}
}

func requirementsOf(selector metav1.LabelSelector) (all []metav1.LabelSelectorRequirement) {
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		all = append(all, requiring(key, metav1.LabelSelectorOpIn, selector.MatchLabels[key]).MatchExpressions...)
	}
	return append(all, selector.MatchExpressions...)
}

// And selects what both do.
func And(a, b metav1.LabelSelector) metav1.LabelSelector {
	a.MatchExpressions = slices.Concat(a.MatchExpressions, requirementsOf(b))
	return a
}

// Matches is false for a selector that is nil or not valid.
func Matches(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(set)
}

func mentions(selector metav1.LabelSelector, key, value string) bool {
	return slices.ContainsFunc(requirementsOf(selector), func(r metav1.LabelSelectorRequirement) bool {
		return r.Key == key && slices.Contains(r.Values, value)
	})
}

// label is what a selector asks of one key.
type label struct {
	present, absent bool
	// among is nil while any value will do.
	among, excluded []string
}

// Satisfiable reports whether a selector can match anything.
func Satisfiable(selector metav1.LabelSelector) bool {
	asked := map[string]label{}
	for _, r := range requirementsOf(selector) {
		l := asked[r.Key]
		switch r.Operator {
		case metav1.LabelSelectorOpIn:
			previous := l.among
			l.present, l.among = true, slices.DeleteFunc(append([]string{}, r.Values...), func(v string) bool { return previous != nil && !slices.Contains(previous, v) })
		case metav1.LabelSelectorOpNotIn:
			l.excluded = append(l.excluded, r.Values...)
		case metav1.LabelSelectorOpExists:
			l.present = true
		case metav1.LabelSelectorOpDoesNotExist:
			l.absent = true
		}
		if l.present && l.absent || l.among != nil && !slices.ContainsFunc(l.among, func(v string) bool { return !slices.Contains(l.excluded, v) }) {
			return false
		}
		asked[r.Key] = l
	}
	return true
}

var opposites = map[metav1.LabelSelectorOperator]metav1.LabelSelectorOperator{
	metav1.LabelSelectorOpIn: metav1.LabelSelectorOpNotIn, metav1.LabelSelectorOpNotIn: metav1.LabelSelectorOpIn,
	metav1.LabelSelectorOpExists: metav1.LabelSelectorOpDoesNotExist, metav1.LabelSelectorOpDoesNotExist: metav1.LabelSelectorOpExists,
}

// Without returns selectors that together match what base does and none of the others do. A selector cannot say "or", so
// it takes several. If it would take more than MaxSelectors they match less, and whole is false.
func Without(base metav1.LabelSelector, others []metav1.LabelSelector) (left []metav1.LabelSelector, whole bool) {
	left, whole = []metav1.LabelSelector{base}, true
	for _, other := range others {
		var next []metav1.LabelSelector
		for _, part := range left {
			next = append(next, subtract(part, other)...)
		}
		left, whole = next[:min(len(next), MaxSelectors)], whole && len(next) <= MaxSelectors
	}
	return left, whole
}

// subtract splits a selector by the first requirement of the other that a pod fails.
func subtract(from, other metav1.LabelSelector) (parts []metav1.LabelSelector) {
	if !Satisfiable(And(from, other)) {
		return []metav1.LabelSelector{from}
	}
	for _, r := range requirementsOf(other) {
		if failing := And(from, requiring(r.Key, opposites[r.Operator], r.Values...)); Satisfiable(failing) {
			parts, from = append(parts, failing), And(from, requiring(r.Key, r.Operator, r.Values...))
		}
	}
	return parts
}

// GuardsIngress reports whether a policy decides who may connect to the pods that it selects.
func GuardsIngress(spec networkingv1.NetworkPolicySpec) bool {
	return slices.Contains(typesOf(spec), networkingv1.PolicyTypeIngress)
}

// MaxSize bounds the Size of a policy's selector of pods, and so the work of Without.
const MaxSize = 100

// Size counts a selector's labels and values.
func Size(selector metav1.LabelSelector) (size int) {
	for _, r := range requirementsOf(selector) {
		size += max(len(r.Values), 1)
	}
	return size
}

// MaxPolicies is how many a namespace may have.
const MaxPolicies = 200

// LastFits reports whether the last of a namespace's policies is within the limits, beside those of the earlier ones that are.
func LastFits(policies []networkingv1.NetworkPolicySpec) (fits bool) {
	if len(policies) > MaxPolicies {
		return false
	}
	unguarded := []metav1.LabelSelector{{}}
	for _, policy := range policies {
		if fits = Size(policy.PodSelector) <= MaxSize; !fits || !GuardsIngress(policy) {
			continue
		}
		var next []metav1.LabelSelector
		for _, part := range unguarded {
			next = append(next, subtract(part, policy.PodSelector)...)
		}
		if fits = len(next) <= MaxSelectors; fits {
			unguarded = next
		}
	}
	return fits
}
