//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/pki"
)

// sidecarSecret stands for a credential that the cluster injects.
const sidecarSecret = "cluster-credential"

// admitWith puts a mutating webhook, on loopback, in front of one resource in a check's downstream namespace.
func admitWith(c check, resource string, admit func(object []byte) admissionv1.AdmissionResponse) {
	c.t.Helper()
	var probed atomic.Bool
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		response := admissionv1.AdmissionResponse{Allowed: true}
		if review.Request.Resource.Resource == resource {
			response = admit(review.Request.Object.Raw)
		}
		probed.Store(true)
		response.UID, review.Response = review.Request.UID, &response
		_ = json.NewEncoder(w).Encode(review)
	}))
	authority, err := pki.NewAuthority()
	framework.Must(c.t, err)
	pair, err := authority.Server()
	framework.Must(c.t, err)
	certificate, err := tls.X509KeyPair(pair.Certificate, pair.Key)
	framework.Must(c.t, err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	c.t.Cleanup(server.Close)

	webhooks := admissionregistrationv1.SchemeGroupVersion.WithResource("mutatingwebhookconfigurations")
	cluster := c.scene.down("")
	cluster.create(webhooks, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
- name: test.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 30
  clientConfig: {url: %[2]q, caBundle: %[3]s}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
  rules: [{operations: [CREATE, UPDATE], apiGroups: ["*"], apiVersions: ["*"], resources: [%[4]s, configmaps]}]
`, c.down.namespace, server.URL, base64.StdEncoding.EncodeToString(authority.PEM), resource))
	c.t.Cleanup(func() {
		framework.Must(c.t, cluster.api(webhooks).Delete(context.Background(), c.down.namespace, metav1.DeleteOptions{}))
	})
	// The API server takes a moment to learn of a webhook.
	c.down.awaitObject(configMaps, "kube-root-ca.crt")
	framework.Eventually(c.t, "the webhook is called", func() error {
		if c.down.patch(configMaps, "kube-root-ca.crt", "{}"); !probed.Load() {
			return errors.New("it has had no request")
		}
		return nil
	})
}

// injectSidecar adds a container to the pod spec at a JSON pointer, unless it is there.
func injectSidecar(c check, resource, podSpec string) {
	c.t.Helper()
	admitWith(c, resource, func(object []byte) admissionv1.AdmissionResponse {
		if strings.Contains(string(object), `"image":"sidecar:1"`) {
			return admissionv1.AdmissionResponse{Allowed: true}
		}
		return admissionv1.AdmissionResponse{Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: fmt.Appendf(nil,
			`[{"op":"add","path":"%s/containers/-","value":{"name":"sidecar","image":"sidecar:1","env":[{"name":"TOKEN","value":%q}]}}]`, podSpec, sidecarSecret)}
	})
}
