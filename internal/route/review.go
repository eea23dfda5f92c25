package route

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	registration "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// kcp asks a cluster about each write of a tenant's, as an admission webhook. The webhook's path is AdmissionPrefix
// and a Pass for each target. The gateway asks one of those, at ReviewPrefix and its token.
const (
	AdmissionPrefix = "/gateway/admission/"
	ReviewPrefix    = "/gateway/reviews/"

	// AdmissionWebhook names that webhook's configuration, in the location workspace.
	AdmissionWebhook = "workload-admission"
	// MaxReview has room for an object and its earlier version, each as large as an API server takes.
	MaxReview = 7 << 20
)

// Pass names a target, and shows it that a review comes from kcp.
type Pass struct{ Key, Token string }

// PassOf makes the token from the target's UID, which only those who may read the location workspace or the cluster know.
func PassOf(target workload.Identity) Pass {
	mac := hmac.New(sha256.New, []byte(target.UID))
	mac.Write([]byte("admission"))
	return Pass{Key: target.Key(), Token: base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:16])}
}

// AdmissionPath returns the webhook's path.
func AdmissionPath(passes []Pass) string {
	var segments []string
	for _, pass := range passes {
		segments = append(segments, pass.Key+"."+pass.Token)
	}
	return AdmissionPrefix + strings.Join(segments, "/")
}

// ParsePasses reads what follows AdmissionPrefix.
func ParsePasses(listed string) (passes []Pass) {
	for segment := range strings.SplitSeq(listed, "/") {
		if key, token, found := strings.Cut(segment, "."); found {
			passes = append(passes, Pass{Key: key, Token: token})
		}
	}
	return passes
}

// HeaderTarget is on a syncer's answer of 421 to a review. It has the key of the target that runs the object's namespace.
const HeaderTarget = "X-Workload-Target"

// OnlyChangesOfCopies are the conditions of a webhook that must hold up no deletion and no finalizer.
var OnlyChangesOfCopies = []registration.MatchCondition{
	{Name: "workload.kcp.io/not-being-deleted", Expression: `!has(object.metadata.deletionTimestamp)`},
	// A change of finalizers or owners alone reaches no copy.
	{Name: "workload.kcp.io/changes-the-copy", Expression: `oldObject == null || size(object) != size(oldObject) ||
object.exists(field, field != "metadata" && !(field in oldObject && object[field] == oldObject[field])) ||
object.metadata.?labels != oldObject.metadata.?labels || object.metadata.?annotations != oldObject.metadata.?annotations`},
}

// ReviewTimeout is how long the server that sent a review waits for it, as its URL says.
func ReviewTimeout(query url.Values) time.Duration {
	timeout, _ := time.ParseDuration(query.Get("timeout"))
	return min(max(timeout, time.Second), 30*time.Second)
}

// StatusAskAnother is the answer of a syncer that cannot pass a call on, or tell which target can.
const StatusAskAnother = http.StatusNotImplemented

// elsewhere is the key of the target that should be asked.
type elsewhere string

func (e elsewhere) Error() string { return "another cluster runs this namespace" }

// CheckPlacement returns an error for Redirect if another target runs a namespace, which may be nil. A tenant who forges that only loses the answer.
func CheckPlacement(own workload.Identity, namespace *kube.Object) error {
	if namespace != nil {
		if placement, _ := workload.ParsePlacement(namespace.Annotations[own.PlacementAnnotation()]); placement.Target != nil && placement.Target.Name != own.Name {
			return elsewhere(workload.Identity{Cluster: own.Cluster, Name: placement.Target.Name}.Key())
		}
	}
	return nil
}

// Redirect has the gateway ask another target, and reports false for an error that names none.
func Redirect(w http.ResponseWriter, err error) bool {
	other, misdirected := errors.AsType[elsewhere](err)
	if misdirected {
		w.Header().Set(HeaderTarget, string(other))
		Fail(w, Refusal(http.StatusMisdirectedRequest, metav1.StatusReasonUnknown, "%v", other))
	}
	return misdirected
}
