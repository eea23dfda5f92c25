package placement

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// recheck is how often a namespace is looked at while a clock runs or a cache is behind. That costs no request.
const recheck = time.Second

// request is one namespace to place, with all that the decision depends on.
type request struct {
	cluster string
	uid     types.UID
	// selector is the tenant's label selector over targets, and bindingSelector the one that it replaces, if any.
	selector, bindingSelector string
	// These are the namespace's annotations.
	excluded, movable, volumes bool
	// labelled holds the keys of the targets that the namespace's state labels name.
	labelled []string
	// inherited is true if an earlier placer may have placed the namespace.
	inherited bool
	// current is the last placement. Unless we made it ourselves, the tenant may have edited it.
	current workload.Placement
	// waited is how long the namespace has been leaving for current.Next or, without one, for nowhere.
	waited time.Duration
	// contents and needs are called only when it matters, since they walk the namespace.
	contents func() contents
	needs    func() corev1.ResourceList
	// together is true if the namespace stays with the rest of its workspace. Without it there are no siblings.
	together bool
	siblings func() []sibling
	family   func(target string) family

	targets fleet
	// load counts the namespaces on, or on their way to, each target.
	load map[string]int
}

// contents is what a namespace holds.
type contents struct {
	kinds []schema.GroupResource
	// stateful is true for volume claims and StatefulSets, whose data stays behind in a move.
	stateful bool
	// holders are the keys of the targets that have their finalizer on one of the objects.
	holders []string
	// whole is false while a cache is failing, and so may be hiding something.
	whole bool
}

type decision struct {
	workload.Placement
	// waiting asks to decide again after recheck, and keeps the request's clock running.
	waiting bool
	// polling asks for that too, and runs no clock.
	polling bool
	// undecided leaves what is stored as it is.
	undecided bool
}

var undecided = decision{waiting: true, undecided: true}

func placed(p workload.Placement) decision { return decision{Placement: p} }

// decide returns a namespace's placement, without its seal.
func (r request) decide(trusted bool) decision {
	if !trusted && !r.excluded {
		var ready bool
		if r.current, ready = r.recover(); !ready {
			return undecided
		}
	}
	// Only the target can put the annotation back, so without it a missing one proves nothing.
	on := r.granted(r.current.Target)
	r.volumes = r.volumes || r.current.Volumes && (on == nil || !on.ready)
	selector := r.readSelector()
	d := r.place(selector)
	d.Selector, d.Volumes = selector.remembered, r.volumes
	if !strings.Contains(d.Reason, selector.mistake) {
		d.Reason = strings.TrimPrefix(d.Reason+"; "+selector.mistake, "; ")
	}
	return d
}

// place leaves a namespace where it is for as long as it may.
func (r request) place(selector selection) decision {
	if r.excluded {
		return placed(workload.Placement{Reason: "its annotation " + workload.AnnotationExclude + " keeps it off every cluster"})
	}
	if r.orphaned() {
		return placed(workload.Placement{Target: r.current.Target, Orphaned: true, Reason: fmt.Sprintf(
			"it was left running on %.63q, which is detached, and waits for that to be registered again. To run it elsewhere as well, annotate it %s=true",
			r.current.Target.Name, workload.AnnotationMovable)})
	}
	if selector.mistake != "" && r.current.Target == nil {
		return r.stay(selector.mistake) // Nothing runs yet, so there is no need to guess.
	}
	on := r.granted(r.current.Target)
	if on == nil {
		return r.arrive(selector)
	}
	cause := r.cause(on, selector)
	switch {
	case cause != "":
		return r.leave(on, selector, cause)
	case on.overdue:
		return r.stay(on.Name + " is silent, but so are most clusters of the location, so nothing moves")
	}
	return r.stay("")
}

// orphaned reports whether the namespace runs on a cluster that no syncer looks after. Placed anew, it would run twice.
func (r request) orphaned() bool {
	if r.current.Target == nil || r.movable {
		return false
	}
	if on := r.granted(r.current.Target); on != nil {
		return on.detach == lifecycle.DetachOrphan
	}
	again := r.targets.named(r.current.Target.Name)
	return r.current.Orphaned && (again == nil || !again.schedulable() || again.lacking(r.contents().kinds, unaccepted) != "")
}

// stay also keeps a target that is no longer registered, maybe with the copies
// still running. Should it register again, it must not find an order to remove them.
func (r request) stay(reason string) decision {
	return placed(workload.Placement{Target: r.current.Target, Reason: reason})
}

func (r request) grant(c *candidate) *workload.Grant { return new(c.id.Grant(r.cluster, r.uid)) }

// granted returns the target for which a grant is genuine, or nil.
func (r request) granted(grant *workload.Grant) *candidate {
	if grant == nil {
		return nil
	}
	if c := r.targets.named(grant.Name); c != nil && *r.grant(c) == *grant {
		return c
	}
	return nil
}

// arrive places a namespace that has no target. A name without a genuine
// grant tells where it ran before. That earns it no more than a preference.
func (r request) arrive(selector selection) decision {
	holds := r.contents()
	before := r.current.Target
	open, whyNone := r.open(selector)
	switch {
	case before != nil && open.named(before.Name) != nil:
		return placed(workload.Placement{Target: r.grant(open.named(before.Name))})
	case before != nil && !holds.whole:
		return decision{Placement: r.current, waiting: true}
	case before != nil && (holds.stateful || r.volumes) && !r.mayMoveData(r.targets.named(before.Name)):
		return r.stay(fmt.Sprintf("its cluster %.63q cannot take it back", before.Name) + keepsData)
	}
	// A cordon or a short silence keeps new workspaces away, and must not split those that are there.
	if home := r.home(r.targets.where(func(c *candidate) bool { return r.mayStayOn(c, selector) })); home != nil {
		return placed(workload.Placement{Target: r.grant(home)})
	}
	if len(open) == 0 {
		return r.stay(whyNone)
	}
	if fitting := r.fitting(open); len(fitting) > 0 {
		return placed(workload.Placement{Target: r.grant(r.roomiest(fitting))})
	}
	d := r.stay(fmt.Sprintf("no cluster that it may go to has room for it: %s has too little left of %s", open[0].Name, r.shortage(open[0])))
	d.Unfit, d.polling = true, true // Room changes too often for every namespace to be looked at again.
	return d
}

// mayMoveData takes the tenant's word, or the operator's on a target that it drains. from may be nil.
func (r request) mayMoveData(from *candidate) bool { return r.movable || from != nil && from.movable }

const keepsData = ", but it holds volume claims or StatefulSets, whose data would not move with it. To move it anyway, annotate it " +
	workload.AnnotationMovable + "=true"

// cause says why a namespace should leave its target, or is empty.
func (r request) cause(on *candidate, selector selection) string {
	switch {
	case on.detach.Begun():
		return on.Name + " is being detached"
	case on.draining:
		return on.Name + " is draining"
	case on.lost:
		return on.Name + " is lost"
	case !selector.guessed && !selector.Matches(labels.Set(on.Labels)):
		return on.Name + " does not match the selector"
	case slices.ContainsFunc(on.Status.SyncedResources, func(api workload.SyncedResource) bool { return incompatible(api.State) }):
		if kind := on.lacking(r.contents().kinds, incompatible); kind != "" {
			return on.Name + " does not serve " + kind
		}
	}
	return ""
}

// leave starts the namespace on another target, and hands it over once it is ready there.
func (r request) leave(on *candidate, selector selection, cause string) decision {
	// A detach deletes the copies whatever we decide.
	if holds, doomed := r.contents(), on.detach == lifecycle.DetachRemove; !doomed && !holds.whole {
		return decision{Placement: r.current, waiting: true}
	} else if !doomed && (holds.stateful || r.volumes) && !r.mayMoveData(on) {
		return r.stay(cause + keepsData)
	} else if !doomed && r.together && !r.mayMoveData(on) && r.family(on.Name).anchor != "" {
		return r.anchored(cause, r.family(on.Name).anchor)
	}
	open, whyNone := r.open(selector)
	if len(open) == 0 {
		return r.stranded(on, cause+", but "+whyNone)
	}
	next, arrival, waited := r.granted(r.current.Next), r.current.Arrival, r.waited
	if next == nil || open.named(next.Name) == nil {
		next, arrival, waited = r.destination(open, on), workload.Arrival{}, 0
	}
	nothingToWaitFor := on.detach.Begun() || on.lost || on.draining && !on.ready
	if nothingToWaitFor || arrival.Ready && r.siblingsArrived(next) || waited >= on.handover {
		return placed(workload.Placement{Target: r.grant(next)})
	}
	return decision{waiting: true, Placement: workload.Placement{
		Target: r.current.Target, Next: r.grant(next), Arrival: arrival, Reason: "it is moving to " + next.Name + ", because " + cause,
	}}
}

// anchored polls, since what frees the namespace happens in another.
func (r request) anchored(cause, anchor string) decision {
	d := r.stay(fmt.Sprintf("%s, but it stays with the namespace %s, whose data would not move. To move it anyway, annotate one of them %s=true",
		cause, anchor, workload.AnnotationMovable))
	d.polling = true
	return d
}

// stranded is for a namespace with nowhere to go. Only an operator's drain takes it down, and only after its timeout.
func (r request) stranded(on *candidate, reason string) decision {
	d := r.stay(reason)
	d.waiting = on.draining && !on.detach.Begun()
	if d.waiting && (on.handover == 0 || r.current.Next == nil && r.waited >= on.handover) {
		return placed(workload.Placement{Reason: reason})
	}
	return d
}

// open returns the targets that can take the namespace or, if there is none, why.
func (r request) open(selector selection) (open fleet, whyNone string) {
	if len(r.targets) == 0 {
		return nil, "the location has no cluster"
	}
	matching := r.targets.where(func(c *candidate) bool { return selector.Matches(labels.Set(c.Labels)) })
	if len(matching) == 0 {
		return nil, fmt.Sprintf("no cluster of the location matches the selector %.200q", selector.text)
	}
	schedulable := matching.where((*candidate).schedulable)
	if len(schedulable) == 0 {
		return nil, "every cluster that it may go to is cordoned, draining or not ready"
	}
	kinds := r.contents().kinds
	if open = schedulable.where(func(c *candidate) bool { return c.lacking(kinds, unaccepted) == "" }); len(open) == 0 {
		return nil, "no cluster that it may go to serves all its kinds: " + schedulable[0].Name + " lacks " +
			schedulable[0].lacking(kinds, unaccepted)
	}
	return open, ""
}
