package gateway

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// annotatingThroughStatus also sends the annotations of a merge patch of the status to the object itself.
// Kubernetes takes them through the status of a built-in kind, and kcp drops them.
func annotatingThroughStatus(patch []byte, next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		annotations := annotationsPatch(patch)
		if annotations == nil {
			return next.RoundTrip(withBody(r, patch))
		}
		// The status is tried first, so that a refusal stores nothing, and written last, so that the answer has both.
		trial, own := withBody(r, patch), withBody(r, annotations)
		trial.URL.RawQuery += "&dryRun=All"
		own.URL.Path, own.URL.RawPath = strings.TrimSuffix(r.URL.Path, "/status"), ""
		for _, step := range []*http.Request{trial, own} {
			answer, err := next.RoundTrip(step)
			// One who may write only the status can still do that, as on kcp itself.
			if err != nil || answer.StatusCode != http.StatusOK && answer.StatusCode != http.StatusForbidden {
				return answer, err
			}
			if answer.Body.Close(); answer.StatusCode == http.StatusForbidden {
				break
			}
		}
		return next.RoundTrip(withBody(r, patch))
	})
}

func isStatusMergePatch(r *http.Request, at address) bool {
	_, builtin := builtinKinds()[at.resource]
	return builtin && at.subresource == "status" && r.Method == http.MethodPatch && r.Header.Get("Content-Type") == string(types.MergePatchType)
}

// annotationsPatch is nil if there are none, or if the patch names a version, which the first of two writes would outdate.
func annotationsPatch(patch []byte) []byte {
	var head struct {
		Metadata struct {
			Annotations     map[string]*string `json:"annotations"`
			UID             types.UID          `json:"uid,omitempty"`
			ResourceVersion string             `json:"resourceVersion,omitempty"`
		} `json:"metadata"`
	}
	if json.Unmarshal(patch, &head) != nil || len(head.Metadata.Annotations) == 0 || head.Metadata.ResourceVersion != "" {
		return nil
	}
	data, _ := json.Marshal(head) // It was decoded from JSON.
	return data
}

func withBody(r *http.Request, body []byte) *http.Request {
	r = r.Clone(r.Context())
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return r
}
