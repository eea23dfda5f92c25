package diagnose

import (
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// silentAfter is how long a syncer may go without a heartbeat.
const silentAfter = time.Minute

// IsAlive reports whether a target's syncer has been heard of lately.
func IsAlive(target *workload.SyncTarget, now time.Time) bool {
	last := target.Status.LastSyncerHeartbeatTime
	return last != nil && now.Sub(last.Time) < silentAfter
}

// Target is a SyncTarget, with what sync recorded on it and what its syncer may do in kcp.
type Target struct {
	*workload.SyncTarget
	// Resources are those that sync was given.
	Resources Fact[[]string]
	// Shown are those that tenants can only read.
	Shown []string
	// Unrecorded is true if the target lacks sync's annotation, so that Resources is empty.
	Unrecorded bool
	// Native are those of them that kcp has itself, and so are never imported.
	Native []string
	// OwnKubeconfig is true if the operator supplies the syncer's credentials.
	OwnKubeconfig bool
	Replicas      int32
	// TokenGone is true if the Secret of the token that sync issued is known to be gone.
	TokenGone bool
	// Access is nil if nobody has told sync who the syncer is.
	Access Fact[*Access]
}

// Access is what one user lacks of the rights that a syncer needs.
type Access struct {
	User string
	// Gone is true if the user is a ServiceAccount that does not exist.
	Gone   bool
	Denied []Right
}

// Right is one verb on one resource, written RESOURCE[.GROUP][/SUBRESOURCE].
type Right struct{ Verb, Resource, Namespace string }

// describeRights puts the verbs of each resource on one line.
func describeRights(rights []Right) (lines []string) {
	verbs := map[string][]string{}
	for _, right := range rights {
		what := right.Resource
		if right.Namespace != "" {
			what += " in namespace " + right.Namespace
		}
		if verbs[what] == nil {
			lines = append(lines, what)
		}
		if !slices.Contains(verbs[what], right.Verb) {
			verbs[what] = append(verbs[what], right.Verb)
		}
	}
	for i, what := range lines {
		lines[i] = what + ": " + strings.Join(verbs[what], ", ")
	}
	return lines
}

func (l *Location) checkTarget(target *Target) []Finding {
	return slices.Concat([]Finding{l.checkRegistration(target), l.checkHeartbeat(target), l.checkAccess(target)}, l.checkConditions(target))
}

func (l *Location) checkRegistration(target *Target) Finding {
	t, uncordon := topic{"target", target.Name}, l.plugin("uncordon", target.Name)
	switch detach := lifecycle.ReadDetach(target.Annotations); {
	case target.DeletionTimestamp != nil:
		return t.is(l.waitingOrStuck(target.DeletionTimestamp.Time), "it is being deleted, and waits for its finalizers").list(target.Finalizers)
	case target.Resources.Err != nil:
		return t.is(Failed, "%v", target.Resources.Err).advise("Remove the annotation, and then run sync with all its flags:",
			l.kubectl("annotate", "synctargets/"+target.Name, workload.AnnotationSettings+"-"))
	case detach == lifecycle.DetachUnknown:
		return t.is(Failed, "its annotation %s is %.40q, which is neither %s nor %s, so no detach begins and copies that should leave it stay",
			workload.AnnotationDetach, target.Annotations[workload.AnnotationDetach], workload.DetachRemove, workload.DetachOrphan).
			advise("Remove it. To give the cluster up, then use the command detach.",
				l.kubectl("annotate", "synctargets/"+target.Name, workload.AnnotationDetach+"-"))
	case detach.Begun():
		return t.is(Warning, "a detach has begun and not finished").
			advise("Running sync calls it off. To finish it:", l.plugin("detach", target.Name))
	case target.Spec.EvictAfter != nil:
		return t.is(Warning, "it is drained, so its namespaces leave and no others come").advise("To use it again:", uncordon)
	case target.Spec.Unschedulable && l.Can.EvictsAtOnce:
		return t.is(Warning, "it is cordoned, which on kcp v0.11 evicts its namespaces too").advise("To use it again:", uncordon)
	case target.Spec.Unschedulable:
		return t.is(Warning, "it is cordoned, so it gets no new tenants").advise("To use it again:", uncordon)
	case target.Unrecorded && !l.Can.PublishesAPIs:
		return t.is(Warning, "it has lost its annotation %s", workload.AnnotationSettings).
			advise("Give the next sync all the flags that it was registered with.")
	}
	return t.is(OK, "registered, and open to new namespaces")
}

func (l *Location) checkHeartbeat(target *Target) Finding {
	f := l.judgeHeartbeat(topic{"heartbeat", target.Name}, target.SyncTarget)
	switch syncer := l.Cluster.syncerOf(target.Identity()); {
	case f.Status == OK:
		return f
	case syncer != nil:
		return f.advise("The checks access and syncer may show why. Otherwise its log says what it cannot reach.").inspect(l.logs(syncer))
	case target.Status.LastSyncerHeartbeatTime == nil:
		return f.advise("Apply its manifest to the cluster:", l.reinstall(target)...)
	}
	return f.advise("Its syncer is stopped, cut off or denied. If the cluster is gone for good, see `detach --force`.").
		inspect(l.plugin("doctor", target.Name) + " --cluster-context=" + variable("CLUSTER"))
}

func (r Run) judgeHeartbeat(t topic, target *workload.SyncTarget) Finding {
	switch last := target.Status.LastSyncerHeartbeatTime; {
	case last == nil:
		return t.is(Failed, "no syncer has ever reached kcp for this target")
	case !IsAlive(target, r.Now):
		return t.is(Failed, "the last one came %s ago", r.age(last.Time))
	case last.Sub(r.Now) > silentAfter:
		return t.is(Warning, "the last one is dated %s, so the syncer's clock or this machine's is wrong", last.UTC().Format(time.RFC3339))
	default:
		return t.is(OK, "%s ago", r.age(last.Time))
	}
}

func (l *Location) checkAccess(target *Target) Finding {
	t, access := topic{"access", target.Name}, target.Access.Value
	switch {
	case target.TokenGone && (access == nil || !access.Gone):
		return t.is(Failed, "the Secret of the syncer's token is gone from kcp, so that token is void").
			advise("Issue another, and give it to the cluster:", l.reinstall(target)...)
	case target.Access.Err != nil:
		return t.unchecked(target.Access.Err)
	case access == nil:
		return t.is(Skipped, "not checked: the syncer has a kubeconfig of its own, and sync was given no --kcp-user")
	case access.Gone:
		return t.is(Failed, "%s does not exist in kcp, so the syncer's token is void", access.User).
			advise("Make it again, and give the cluster its new token:", l.reinstall(target)...)
	case len(access.Denied) > 0:
		return t.is(Failed, "kcp denies %s rights that the syncer needs", access.User).list(describeRights(access.Denied)).
			advise("Grant them again. The syncer resumes by itself:", l.resync(target))
	}
	return t.is(OK, "%s has the syncer's rights in kcp", access.User)
}

// holder returns who holds a Lease that has not run out, or "".
func (r Run) holder(lease *coordinationv1.Lease) string {
	if lease == nil || lease.Spec.RenewTime == nil {
		return ""
	}
	// Twice its duration allows for clocks that differ a little.
	if r.Now.Sub(lease.Spec.RenewTime.Time) > 2*time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second {
		return ""
	}
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}
