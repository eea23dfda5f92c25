package gateway

import (
	"encoding/json"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/syncer/syncer/internal/kube"
)

// maxUpdateTries bounds the race of an update with the syncer's own writes.
const maxUpdateTries = 20

// updatingAnyVersion gives an update that names no resourceVersion the current one. Kubernetes takes such an update of a built-in kind, and kcp does not.
func (c caller) updatingAnyVersion(path string, body []byte, next http.RoundTripper) http.RoundTripper {
	var head metav1.PartialObjectMetadata
	var object kube.Map
	if json.Unmarshal(body, &head) != nil || head.ResourceVersion != "" || head.Name == "" || kjson.Unmarshal(body, &object) != nil {
		return next
	}
	return retryingConflicts(func(r *http.Request) (*http.Response, error) {
		// A caller who cannot read it gets kcp's own refusal.
		live, err := kube.Read[metav1.PartialObjectMetadata](r.Context(), c.kcp, path)
		if metadata, ok := object["metadata"].(kube.Map); ok && err == nil {
			metadata["resourceVersion"] = live.ResourceVersion
		}
		data, _ := json.Marshal(object) // It was decoded from JSON.
		return next.RoundTrip(withBody(r, data))
	})
}

// retryingConflicts is for a write that reads the current version each time.
func retryingConflicts(write roundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		for try := 1; ; try++ {
			answer, err := write(r)
			if err != nil || answer.StatusCode != http.StatusConflict || try == maxUpdateTries {
				return answer, err
			}
			answer.Body.Close()
		}
	})
}
