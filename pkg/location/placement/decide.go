package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// systemNamespaces hold kcp's own objects, and are never placed.
var systemNamespaces = []string{"kube-system", "kube-public", "kube-node-lease", "kcp-system"}

// candidate is a target as the placer sees it.
type candidate struct {
	*workload.SyncTarget
	key   string
	ready bool
	// load is the number of namespaces on it.
	load int
}

func (c candidate) draining(now time.Time) bool {
	return c.Spec.EvictAfter != nil && !c.Spec.EvictAfter.After(now)
}

func (c candidate) schedulable(now time.Time) bool {
	return c.ready && !c.Spec.Unschedulable && !c.draining(now) && c.Annotations[workload.AnnotationDetach] == "" && c.DeletionTimestamp == nil
}

// request is one namespace to place.
type request struct {
	cluster string
	uid     types.UID
	// selector is the tenant's label selector over targets.
	selector string
	// current is the stored placement, which the tenant may have edited.
	current workload.Placement
}

// decide returns a namespace's placement. It stays where it is for as long as it may.
func decide(r request, targets []candidate, now time.Time) workload.Placement {
	on := slices.IndexFunc(targets, func(c candidate) bool {
		return r.current.Target != nil && *r.current.Target == c.Identity().Grant(r.cluster, r.uid)
	})
	selector, err := labels.Parse(r.selector)
	if err != nil {
		if on >= 0 {
			return r.current // A typing mistake must not take a workload down.
		}
		return workload.Placement{Reason: fmt.Sprintf("annotation %s is not a label selector: %v", workload.AnnotationSelector, err)}
	}
	matching := slices.DeleteFunc(slices.Clone(targets), func(c candidate) bool { return !selector.Matches(labels.Set(c.Labels)) })
	if on >= 0 && selector.Matches(labels.Set(targets[on].Labels)) && !targets[on].draining(now) {
		return workload.Placement{Target: r.current.Target}
	}
	open := slices.DeleteFunc(slices.Clone(matching), func(c candidate) bool { return !c.schedulable(now) })
	if len(open) == 0 {
		none := workload.Placement{Reason: whyNone(r.selector, len(targets), len(matching))}
		// Its target is leaving or has left, maybe with the copies still running. Should it
		// register again, it must not find an order to remove them.
		if on < 0 || targets[on].Annotations[workload.AnnotationDetach] != "" {
			none.Target = r.current.Target
		}
		return none
	}
	best := slices.MinFunc(open, func(a, b candidate) int { return cmp.Or(cmp.Compare(a.load, b.load), strings.Compare(a.Name, b.Name)) })
	if again := slices.IndexFunc(open, func(c candidate) bool { return r.current.Target != nil && c.Name == r.current.Target.Name }); again >= 0 {
		best = open[again]
	}
	grant := best.Identity().Grant(r.cluster, r.uid)
	return workload.Placement{Target: &grant}
}

func whyNone(selector string, targets, matching int) string {
	switch {
	case targets == 0:
		return "the location has no cluster"
	case matching == 0:
		return fmt.Sprintf("no cluster of the location matches the selector %q", selector)
	}
	return "every cluster that it may go to is cordoned, draining or not ready"
}
