package streams

import (
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// maxRequest is what an API server takes.
const maxRequest = 3 << 20

// debug adds ephemeral containers to a pod. It answers with the pod as its tenant sees it, and never with the real one.
func (h *Handler) debug(w http.ResponseWriter, r *http.Request, found object) error {
	shown, visible := h.Sources.Get(found.key)
	if !visible {
		shown.Object = &kube.Object{ObjectMeta: metav1.ObjectMeta{Name: found.key.Name, Namespace: found.key.Namespace}}
	}
	pod, err := kube.As[corev1.Pod](shown.Object)
	if err != nil {
		return err
	}
	added, err := requestedContainers(w, r)
	if err != nil {
		return err
	}
	if added, err = newContainers(pod, added); err != nil {
		return err
	}
	pod.APIVersion, pod.Kind, pod.Spec.EphemeralContainers = "v1", "Pod", append(pod.Spec.EphemeralContainers, added...)
	if len(added) > 0 {
		if err := h.addContainers(r, found, added); err != nil {
			return found.explain(err)
		}
	}
	// kubectl attaches only to a container that the pod's spec has. A mirror gets it by itself, but a tenant's own Pod does not.
	if len(added) > 0 && found.source.Key == found.key && !r.URL.Query().Has("dryRun") {
		if _, err := found.source.Patch(r.Context(), kube.Map{"spec": kube.Map{"ephemeralContainers": pod.Spec.EphemeralContainers}}); err != nil {
			return fmt.Errorf("the container runs, but could not be noted on the Pod: %w", err)
		}
	}
	route.Write(w, pod)
	return nil
}

// newContainers leaves out those that the pod has, which an update repeats.
func newContainers(pod *corev1.Pod, requested []corev1.EphemeralContainer) (added []corev1.EphemeralContainer, err error) {
	for _, c := range requested {
		i := slices.IndexFunc(pod.Spec.EphemeralContainers, func(old corev1.EphemeralContainer) bool { return old.Name == c.Name })
		if i < 0 {
			added = append(added, c)
		} else if !equality.Semantic.DeepEqual(pod.Spec.EphemeralContainers[i], c) {
			return nil, route.Refusal(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid,
				"the pod has an ephemeral container %q, and that cannot be changed: choose another name", c.Name)
		}
	}
	return added, nil
}

// requestedContainers reads nothing else of a request, whether that is a whole pod or a patch.
func requestedContainers(w http.ResponseWriter, r *http.Request) ([]corev1.EphemeralContainer, error) {
	if r.Method == http.MethodGet {
		return nil, nil
	}
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind == string(types.JSONPatchType) {
		return nil, route.Refusal(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType,
			"add ephemeral containers with a strategic merge patch or an update, and not with a JSON patch")
	}
	pod := &corev1.Pod{}
	err := decodeBody(w, r, corev1.SchemeGroupVersion, pod)
	return pod.Spec.EphemeralContainers, err
}

// decodeBody takes JSON, YAML and protobuf.
func decodeBody(w http.ResponseWriter, r *http.Request, version schema.GroupVersion, into runtime.Object) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
	if err != nil {
		return apierrors.NewRequestEntityTooLargeError("the limit is 3 MiB")
	}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(version, into)
	if _, _, err := serializer.NewCodecFactory(scheme).UniversalDeserializer().Decode(body, nil, into); err != nil {
		return apierrors.NewBadRequest("the request is not of the kind that this path takes: " + err.Error())
	}
	return nil
}

// addContainers translates them as the containers of a Pod, so the same rules hold. The cluster then applies Pod Security.
func (h *Handler) addContainers(r *http.Request, found object, added []corev1.EphemeralContainer) error {
	spec, err := json.Marshal(kube.Map{"containers": added, "automountServiceAccountToken": false})
	if err != nil {
		return err
	}
	source := &kube.Object{}
	source.SetField("spec", spec)
	desired, err := translate.Copy(translate.Input{
		Settings: h.Settings, Key: found.key, Source: source, Namespace: func(string) string { return found.real.Namespace },
	})
	if err != nil {
		return err
	}
	copied, _ := desired.Create()["spec"].(kube.Map)
	ref := kube.Ref{Resource: kube.Pods.WithVersion("v1"), Namespace: found.real.Namespace, Name: found.real.Name, Subresource: route.Debug}
	return kube.PatchStrategically(r.Context(), h.Client, ref, r.URL.Query().Has("dryRun"), kube.Map{
		"metadata": kube.Map{"uid": found.real.UID}, "spec": kube.Map{"ephemeralContainers": copied["containers"]},
	})
}
