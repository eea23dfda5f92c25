package route

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"strings"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// kcp asks a cluster about each write of a tenant's, as an admission webhook. The webhook's path is AdmissionPrefix
// and a Pass for each target. The gateway asks one of those, at ReviewPrefix and its token.
const (
	AdmissionPrefix = "/gateway/admission/"
	ReviewPrefix    = "/gateway/reviews/"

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
