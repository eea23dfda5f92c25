package diagnose

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Binding is an APIBinding through which a workspace gets workload APIs.
type Binding struct {
	metav1.ObjectMeta
	// Location is the path of the export's workspace, and LocationCluster its logical cluster if kcp tells that.
	Location, LocationCluster string
	Export                    string
	Phase                     string
	Conditions                []workload.Condition
	Resources                 []string
	// Claims is nil on a kcp where syncers need none.
	Claims *consent.Claims
	// Offered are those that the location makes.
	Offered consent.Claims
}

// claim is whole for a kind that needs none.
func (b Binding) claim(resource string) consent.Claim {
	if b.Claims == nil || !slices.Contains(consent.Needed[:], resource) {
		return consent.Claim{Resource: resource, State: consent.Accepted, All: true}
	}
	return b.Claims.On(resource)
}

// checkBinding takes the flags that lead to the binding's workspace, if that is not the current one.
func (r Run) checkBinding(t topic, b Binding, there ...string) Finding {
	shell := Shell{KCPFlags: slices.Concat(r.KCPFlags, there)}
	describe := shell.kubectl("describe", "apibindings/"+b.Name)
	failing := falseConditions(b.Conditions)
	switch {
	case b.DeletionTimestamp != nil:
		return t.is(r.waitingOrStuck(b.DeletionTimestamp.Time), "it has been deleting its objects for %s", r.age(b.DeletionTimestamp.Time)).
			list(failing).
			advise("It goes once the syncers have deleted their copies. Bind again after that.").inspect(describe)
	case b.Claims != nil && b.Claims.Gaps() != "":
		return t.is(Failed, "it %s, so the syncers leave the copies of what they cannot see as they are", b.Claims.Gaps()).
			advise("An admin of that workspace can accept the claims again:", shell.plugin("bind", b.Location))
	case len(failing) > 0 && b.Phase == "Bound" && !slices.ContainsFunc(b.Conditions, isWorseThanAWarning):
		return t.is(Warning, "it binds %s:%s, but kcp warns of it", b.Location, b.Export).list(failing).inspect(describe)
	case len(failing) > 0:
		return t.is(Failed, "kcp cannot bind %s:%s", b.Location, b.Export).list(failing).
			advise("If the export is missing or wrong, the location's operator can see why with doctor. If names conflict, " +
				"remove the other CRD or binding.").inspect(describe)
	case b.Phase != "Bound":
		return t.is(r.waitingOrStuck(b.CreationTimestamp.Time), "kcp has not bound it in %s", r.age(b.CreationTimestamp.Time)).inspect(describe)
	case len(b.Resources) == 0 && r.Can.PublishesAPIs:
		// A location's own export stays empty while root:compute has all that it syncs.
		return t.is(OK, "binds %s:%s, which adds no API", b.Location, b.Export)
	case len(b.Resources) == 0:
		return t.is(r.waitingOrStuck(b.CreationTimestamp.Time), "%s offers no API yet", b.Location).
			advise("A syncer must run there first. " + askOperator)
	}
	return t.is(OK, "binds %s:%s, with %s", b.Location, b.Export, strings.Join(b.Resources, ", "))
}

func isWorseThanAWarning(c workload.Condition) bool {
	return c.Status == corev1.ConditionFalse && c.Severity != "Warning"
}

func falseConditions(conditions []workload.Condition) (lines []string) {
	for _, c := range conditions {
		if c.Status == corev1.ConditionFalse {
			lines = append(lines, c.Type+": "+cmp.Or(c.Message, c.Reason))
		}
	}
	return lines
}
