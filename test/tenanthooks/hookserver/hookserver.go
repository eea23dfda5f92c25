// Package hookserver is a tenant's webhook. It runs as a pod on the real node, and in the test beside the simulated one.
package hookserver

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Handler serves /mutate, /validate, /convert and /hang.
func Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/mutate", admitting(mutate))
	mux.Handle("/validate", admitting(validate))
	mux.HandleFunc("/convert", convert)
	mux.HandleFunc("/hang", func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // Only then does the server notice that the caller has gone.
		<-r.Context().Done()
	})
	return mux
}

// object is any kind, with the spec that it has if it is a pod.
type object struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              corev1.PodSpec `json:"spec"`
}

func admitting(admit func(*admissionv1.AdmissionRequest, object) admissionv1.AdmissionResponse) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		var sent object
		if json.NewDecoder(r.Body).Decode(&review) != nil || review.Request == nil || json.Unmarshal(review.Request.Object.Raw, &sent) != nil {
			http.Error(w, "this is no review", http.StatusBadRequest)
			return
		}
		response := admit(review.Request, sent)
		response.UID = review.Request.UID
		_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: &response})
	}
}

// validate denies what has the label deny, with its value as the code.
func validate(request *admissionv1.AdmissionRequest, sent object) admissionv1.AdmissionResponse {
	code, err := strconv.ParseInt(sent.Labels["deny"], 10, 32)
	if err != nil {
		return admissionv1.AdmissionResponse{Allowed: true}
	}
	return admissionv1.AdmissionResponse{Result: &metav1.Status{Code: int32(code), Message: fmt.Sprintf("no such %s in %s", request.Kind.Kind, request.Namespace)}}
}

// mutate labels an object with the namespace that it was told. A new pod also gets a sidecar, and asks for the cluster's token.
func mutate(request *admissionv1.AdmissionRequest, sent object) admissionv1.AdmissionResponse {
	labels := map[string]string{"seen-in": request.Namespace}
	maps.Copy(labels, sent.Labels)
	encoded, _ := json.Marshal(labels)
	patch := fmt.Sprintf(`{"op":"add","path":"/metadata/labels","value":%s}`, encoded)
	if request.Kind.Kind == "Pod" && request.Operation == admissionv1.Create {
		patch += fmt.Sprintf(`,{"op":"add","path":"/spec/containers/-","value":{"name":"sidecar","image":%q}},
			{"op":"add","path":"/spec/automountServiceAccountToken","value":true}`, sent.Spec.Containers[0].Image)
	}
	return admissionv1.AdmissionResponse{Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte("[" + patch + "]")}
}

// gadget has its number in size at v1, and in count at v2.
type gadget struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        json.RawMessage `json:"metadata"`
	Size            int             `json:"size,omitempty"`
	Count           int             `json:"count,omitempty"`
}

func convert(w http.ResponseWriter, r *http.Request) {
	var review struct {
		Request struct {
			UID, DesiredAPIVersion string
			Objects                []gadget
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	request := review.Request
	for i := range request.Objects {
		if g := &request.Objects[i]; g.APIVersion != request.DesiredAPIVersion {
			g.APIVersion, g.Size, g.Count = request.DesiredAPIVersion, g.Count, g.Size
		}
	}
	converted, _ := json.Marshal(request.Objects)
	fmt.Fprintf(w, `{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","response":{"uid":%q,"result":{"status":"Success"},"convertedObjects":%s}}`,
		request.UID, converted)
}
