package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

func isStrategicPatch(r *http.Request, at address) bool {
	_, builtin := builtinKinds()[at.resource]
	return builtin && r.Method == http.MethodPatch && r.Header.Get("Content-Type") == string(types.StrategicMergePatchType)
}

// merging works a strategic merge patch out itself, and sends kcp the outcome as a plain merge patch.
// kcp v0.30 and later replace a list where Kubernetes merges it, so `kubectl set image` would drop the rest of a container.
func (c caller) merging(path string, at address, patch []byte, next http.RoundTripper) http.RoundTripper {
	var head metav1.PartialObjectMetadata
	_ = json.Unmarshal(patch, &head) // One that cannot be read is refused below.
	merge := roundTripper(func(r *http.Request) (*http.Response, error) {
		live, err := kube.Read[json.RawMessage](r.Context(), c.kcp, path)
		if err != nil {
			return refusal(err), nil
		}
		plain, err := asMergePatch(at, *live, patch)
		if err != nil {
			return refusal(apierrors.NewBadRequest(err.Error())), nil
		}
		r = withBody(r, plain)
		r.Header.Set("Content-Type", string(types.MergePatchType))
		return next.RoundTrip(r)
	})
	if head.ResourceVersion != "" {
		return merge // A conflict with the version that the caller names is the caller's to solve.
	}
	return retryingConflicts(merge)
}

// asMergePatch returns one that holds for this version of the object alone.
func asMergePatch(at address, live, patch []byte) ([]byte, error) {
	typed, err := builtinTypes().New(builtinKinds()[at.resource])
	if err != nil {
		return nil, err
	}
	merged, err := strategicpatch.StrategicMergePatch(live, patch, typed)
	if err != nil {
		return nil, err
	}
	var before, after kube.Map
	if err := cmp.Or(kjson.Unmarshal(live, &before), kjson.Unmarshal(merged, &after)); err != nil {
		return nil, err
	}
	if metadata, ok := before["metadata"].(kube.Map); ok {
		delete(metadata, "resourceVersion") // So it is among the differences.
	}
	return json.Marshal(translate.MergePatch(before, after))
}

// refusal is an error as kcp would answer it.
func refusal(err error) *http.Response {
	status := route.StatusOf(err)
	data, _ := json.Marshal(status) // It is of an API type.
	return &http.Response{StatusCode: int(status.Code), Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: io.NopCloser(bytes.NewReader(data)), ContentLength: -1}
}
