package placement

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// sibling is what the ledger has on another namespace that stays with the workspace.
type sibling = workload.Placement

// family is what the namespaces that stay with a workspace hold on one target.
type family struct {
	kinds []schema.GroupResource
	// anchor names one of them whose data ties it to that target, if any does.
	anchor string
}

// home returns the one of these targets that most siblings are on or moving to, or nil.
func (r request) home(open fleet) (home *candidate) {
	counts := map[string]int{}
	for _, s := range r.siblings() {
		if grant := cmp.Or(s.Next, s.Target); grant != nil {
			counts[grant.Name]++
		}
	}
	for _, c := range open {
		if counts[c.Name] > 0 && (home == nil || counts[c.Name] > counts[home.Name]) {
			home = c
		}
	}
	return home
}

func (r request) mayStayOn(c *candidate, selector selection) bool {
	return r.together && c.DeletionTimestamp == nil && selector.Matches(labels.Set(c.Labels)) && r.cause(c, selector) == "" && c.lacking(r.contents().kinds, unaccepted) == ""
}

// destination is for a namespace that leaves a target. The first of a workspace to choose does so for all.
func (r request) destination(open fleet, from *candidate) *candidate {
	if home := r.home(open); home != nil {
		return home
	}
	if r.together {
		kinds := r.family(from.Name).kinds
		if forAll := open.where(func(c *candidate) bool { return c.lacking(kinds, unaccepted) == "" }); len(forAll) > 0 {
			open = forAll
		}
	}
	// Pods that wait for room are better than a namespace that cannot leave.
	if fitting := r.fitting(open); len(fitting) > 0 {
		open = fitting
	}
	return r.roomiest(open)
}

// siblingsArrived reports whether the others that are moving to a target are ready there. Until then they need this one where it is.
func (r request) siblingsArrived(at *candidate) bool {
	return !slices.ContainsFunc(r.siblings(), func(s sibling) bool { return s.Next != nil && s.Next.Name == at.Name && !s.Arrival.Ready })
}

func staysTogether(namespace, binding *kube.Object) bool {
	_, ownSelector := namespace.Annotations[workload.AnnotationSelector]
	return !ownSelector && !binding.Flag(workload.AnnotationSpread)
}

// familyLife is how long one walk of a workspace serves all its namespaces.
const familyLife = recheck / 2

// families remembers the last walk.
type families struct {
	mu     sync.Mutex
	of     [2]string
	walked time.Time
	found  family
}

func (t *term) family(cluster, target string, binding *kube.Object) family {
	f := &t.families
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.of == [2]string{cluster, target} && time.Since(f.walked) < familyLife {
		return f.found
	}
	f.found = family{}
	for _, namespace := range t.Sources.List(kube.Namespaces, cluster, "") {
		stored := t.stored(namespace)
		if !staysTogether(namespace.Object, binding) || namespace.DeletionTimestamp != nil || stored.Target == nil || stored.Target.Name != target {
			continue
		}
		holds := t.contents(namespace)
		f.found.kinds = append(f.found.kinds, holds.kinds...)
		tied := (holds.stateful || stored.Volumes || namespace.Flag(workload.AnnotationVolumes)) && !namespace.Flag(workload.AnnotationMovable)
		if tied && (f.found.anchor == "" || namespace.Name < f.found.anchor) {
			f.found.anchor = namespace.Name
		}
	}
	f.of, f.walked = [2]string{cluster, target}, time.Now()
	return f.found
}
