package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// never is the toleration of a target whose namespaces do not fail over.
const never = time.Duration(1<<63 - 1)

// candidate is a target as the placer saw it at one moment. It is shared, and must not be changed.
type candidate struct {
	*workload.SyncTarget
	id  workload.Identity
	key string
	liveness
	draining bool
	detach   lifecycle.Detach
	// movable is the operator's word that namespaces with volumes may leave.
	movable bool
	// elastic is their word that the cluster grows when it is full.
	elastic bool
	// toleration and handover are its settings, and mistake says which of them could not be read.
	toleration, handover time.Duration
	mistake              string
}

func newCandidate(t *workload.SyncTarget, now time.Time) *candidate {
	c := &candidate{
		SyncTarget: t, id: t.Identity(), key: t.Identity().Key(), detach: lifecycle.ReadDetach(t.Annotations),
		// `drain` also cordons, and then its clock need not agree with ours.
		draining: t.Spec.EvictAfter != nil && (t.Spec.Unschedulable || !t.Spec.EvictAfter.After(now)),
		movable:  (&kube.Object{ObjectMeta: t.ObjectMeta}).Flag(workload.AnnotationMovable),
		elastic:  (&kube.Object{ObjectMeta: t.ObjectMeta}).Flag(workload.AnnotationElastic),
	}
	// A setting that cannot be read errs on the side of leaving workloads where they are.
	c.toleration = c.setting(workload.AnnotationFailoverAfter, workload.DefaultFailoverAfter)
	c.handover = c.setting(workload.AnnotationHandoverTimeout, workload.DefaultHandoverTimeout)
	return c
}

func (c *candidate) setting(annotation string, usual time.Duration) time.Duration {
	text := strings.ToLower(strings.Join(strings.Fields(c.Annotations[annotation]), ""))
	if text == "" {
		return usual
	}
	value, err := time.ParseDuration(text)
	if err == nil && value >= 0 {
		return value
	}
	if text != "never" {
		c.mistake = fmt.Sprintf("annotation %s of SyncTarget %s is %.40q, and counts as never: set a duration such as 5m", annotation, c.Name,
			c.Annotations[annotation])
	}
	return never
}

func (c *candidate) schedulable() bool {
	return c.ready && !c.Spec.Unschedulable && !c.draining && !c.detach.Begun() && c.DeletionTimestamp == nil
}

// lacking returns one of the kinds whose state on the target passes the test, or "".
func (c *candidate) lacking(kinds []schema.GroupResource, test func(state string) bool) string {
	if i := slices.IndexFunc(kinds, func(kind schema.GroupResource) bool { return test(c.ResourceState(kind)) }); i >= 0 {
		return kinds[i].String()
	}
	return ""
}

func unaccepted(state string) bool   { return state != workload.ResourceAccepted }
func incompatible(state string) bool { return state == workload.ResourceIncompatible }

// fingerprint changes whenever a decision that involves the target might.
func (c *candidate) fingerprint() string {
	return fmt.Sprint(c.UID, c.Labels, c.schedulable(), c.ready, c.overdue, c.lost, c.draining, c.detach, c.movable, c.handover,
		c.Status.SyncedResources)
}

// fleet is a location's targets, sorted by name.
type fleet []*candidate

func (f fleet) named(name string) *candidate {
	if i, found := slices.BinarySearchFunc(f, name, func(c *candidate, name string) int { return cmp.Compare(c.Name, name) }); found {
		return f[i]
	}
	return nil
}

// identity is a seal.Targets.
func (f fleet) identity(name string) (workload.Identity, bool) {
	if c := f.named(name); c != nil {
		return c.id, true
	}
	return workload.Identity{}, false
}

func (f fleet) withKey(key string) *candidate {
	if i := slices.IndexFunc(f, func(c *candidate) bool { return c.key == key }); i >= 0 {
		return f[i]
	}
	return nil
}

func (f fleet) where(keep func(*candidate) bool) fleet {
	return slices.DeleteFunc(slices.Clone(f), func(c *candidate) bool { return !keep(c) })
}
