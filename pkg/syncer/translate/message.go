package translate

import (
	"encoding/base64"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
)

// minSecretLength spares values so short that they occur in any sentence.
const minSecretLength = 4

// Message rewrites what the cluster said about a copy for the source's tenant:
// in their names, and without a Secret's data, which a webhook may quote.
func Message(message string, key kube.Key, source *kube.Object, downstreamNamespace string) string {
	if key.Resource == kube.Secrets && source != nil {
		for _, data := range kube.Field[map[string][]byte](source, "data") {
			if plain := strings.TrimSpace(string(data)); len(plain) >= minSecretLength {
				message = strings.NewReplacer(base64.StdEncoding.EncodeToString(data), "[redacted]", plain, "[redacted]").Replace(message)
			}
		}
	}
	message = quota.Explain(message)
	if downstreamNamespace != "" {
		message = strings.ReplaceAll(message, downstreamNamespace, key.Namespace)
	}
	return strings.NewReplacer(rootCACopy, rootCA, renamePrefix+"default-token-", "default-token-").Replace(message)
}

// maxCause is the length above which a cause is taken to quote a whole structure.
const maxCause = 300

var bulkyCause = regexp.MustCompile(`(?s)^(Invalid value: ).*[}\]"](: [^{}]*)$|^(Forbidden: pod updates may not change fields other than[^\n]*)\n.*`)

// Concise returns the text of an error without the bulky values that the
// cluster quotes, which would crowd out the reason that follows them.
func Concise(err error) string {
	message := err.Error()
	if status, _ := kube.StatusOf(err); status.Details != nil {
		for _, cause := range status.Details.Causes {
			message = strings.Replace(message, cause.Message, ConciseCause(cause), 1)
		}
	}
	return message
}

// ConciseCause is Concise for one cause.
func ConciseCause(cause metav1.StatusCause) string {
	if len(cause.Message) <= maxCause {
		return cause.Message
	}
	return bulkyCause.ReplaceAllString(cause.Message, "$1$3…$2")
}

var immutableCause = regexp.MustCompile(`(field is immutable|is immutable after creation|may not change once set|[Vv]alue is immutable)[^"]*$|` +
	`^Forbidden: (spec is immutable after creation|updates to statefulset spec for fields other than|pod updates may not change fields other than)`)

// Immutable reports whether the cluster refused an update only because it
// changes immutable fields. Any other complaint in the same answer makes it
// false, since the replacement would be refused as well.
func Immutable(err error) bool {
	status, _ := kube.StatusOf(err)
	if status.Reason != metav1.StatusReasonInvalid || status.Details == nil || len(status.Details.Causes) == 0 {
		return false
	}
	return !slices.ContainsFunc(status.Details.Causes, func(cause metav1.StatusCause) bool {
		return strings.HasPrefix(cause.Field, "metadata.") || !immutableCause.MatchString(cause.Message)
	})
}
