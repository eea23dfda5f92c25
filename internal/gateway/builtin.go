package gateway

import (
	"bytes"
	"encoding/json"
	"io"
	"mime"
	"net/http"
	"regexp"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
)

// kcp serves a cluster's built-in kinds as custom resources, and so lacks some things that their clients rely on.

// maxBody is what an API server takes.
const maxBody = 3 << 20

var resourcePath = regexp.MustCompile(`^/clusters/([^/]+)/(?:api|apis/([^/]+))/([^/]+)(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+)(?:/([^/]+))?)?$`)

// address is what a path names.
type address struct {
	resource                                schema.GroupVersionResource
	workspace, namespace, name, subresource string
}

func addressOf(r *http.Request) address {
	parts := resourcePath.FindStringSubmatch(r.URL.EscapedPath())
	if parts == nil {
		return address{}
	}
	return address{
		resource:  schema.GroupVersionResource{Group: parts[2], Version: parts[3], Resource: parts[5]},
		workspace: parts[1], namespace: parts[4], name: parts[6], subresource: parts[7],
	}
}

var builtinTypes = sync.OnceValue(func() *runtime.Scheme {
	scheme, groups := runtime.NewScheme(), runtime.NewSchemeBuilder(
		corev1.AddToScheme, appsv1.AddToScheme, batchv1.AddToScheme, autoscalingv1.AddToScheme, autoscalingv2.AddToScheme,
		networkingv1.AddToScheme, discoveryv1.AddToScheme, policyv1.AddToScheme)
	_ = groups.AddToScheme(scheme) // It fails only for a type that is registered twice.
	return scheme
})

var builtinKinds = sync.OnceValue(func() map[schema.GroupVersionResource]schema.GroupVersionKind {
	kinds := map[schema.GroupVersionResource]schema.GroupVersionKind{}
	for kind := range builtinTypes().AllKnownTypes() {
		if resource, _ := meta.UnsafeGuessKindToResource(kind); !kube.ServedByKCP(resource.GroupResource()) {
			kinds[resource] = kind
		}
	}
	return kinds
})

// completeBody gives kcp the whole object of a create or an update as JSON that names its kind, and returns that.
// It leaves a body that it cannot read for kcp to refuse. A patch that the gateway works on it takes off the request, and returns as it is.
func completeBody(w http.ResponseWriter, r *http.Request, at address) ([]byte, error) {
	kind, builtin := builtinKinds()[at.resource]
	if builtin && at.subresource == "scale" {
		kind = autoscalingv1.SchemeGroupVersion.WithKind("Scale")
		if r.Header.Get("Content-Type") == string(types.StrategicMergePatchType) {
			r.Header.Set("Content-Type", string(types.MergePatchType)) // kcp fails on the first, and for a Scale they mean the same.
		}
	}
	if !builtin || r.Method != http.MethodPut && r.Method != http.MethodPost && !isStrategicPatch(r, at) && !isStatusMergePatch(r, at) {
		return nil, nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		return nil, apierrors.NewRequestEntityTooLargeError("the limit is 3 MiB")
	}
	if r.Method == http.MethodPatch {
		return body, nil
	}
	if completed, err := asJSON(r.Header.Get("Content-Type"), body, kind); err == nil {
		body = completed
		r.Header.Set("Content-Type", runtime.ContentTypeJSON)
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return body, nil
}

func asJSON(contentType string, body []byte, kind schema.GroupVersionKind) ([]byte, error) {
	if media, _, _ := mime.ParseMediaType(contentType); media == runtime.ContentTypeProtobuf {
		object, sent, err := protobuf.NewSerializer(builtinTypes(), builtinTypes()).Decode(body, &kind, nil)
		if err != nil {
			return nil, err
		}
		object.GetObjectKind().SetGroupVersionKind(*sent)
		return json.Marshal(object)
	}
	fields := map[string]json.RawMessage{}
	if err := json.Unmarshal(body, &fields); err != nil || fields == nil || fields["kind"] != nil && fields["apiVersion"] != nil {
		return body, err
	}
	for name, value := range map[string]string{"apiVersion": kind.GroupVersion().String(), "kind": kind.Kind} {
		if fields[name] == nil {
			fields[name], _ = json.Marshal(value) // A string always encodes.
		}
	}
	return json.Marshal(fields)
}
