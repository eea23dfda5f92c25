package webhooks

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/internal/kube"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func toJSON(text string) []byte { return must(yaml.YAMLToJSON([]byte(text))) }

func decode[T any](data []byte) (value T) {
	err := json.Unmarshal(data, &value)
	return must(value, err)
}

func requirePatched(t *testing.T, object string, patch []byte, want string) {
	t.Helper()
	got := must(must(jsonpatch.DecodePatch(patch)).Apply(toJSON(object)))
	if diff := cmp.Diff(decode[kube.Map](toJSON(want)), decode[kube.Map](got)); diff != "" {
		t.Errorf("after %s (-want +got):\n%s", patch, diff)
	}
}

func relayed(response admissionv1.AdmissionResponse) ([]byte, error) {
	return keepWorkspace(must(json.Marshal(admissionv1.AdmissionReview{Response: &response})), "shop")
}

func TestWebhookCannotChangeWhoseObjectItIs(t *testing.T) {
	for _, patch := range []string{
		`[{op: replace, path: /metadata/annotations/kcp.io~1cluster, value: bank}, {op: add, path: /metadata/annotations/seen, value: x}]`,
		`[{op: add, path: /metadata/annotations, value: {seen: x}}]`,
	} {
		answer := decode[admissionv1.AdmissionReview](must(relayed(admissionv1.AdmissionResponse{Allowed: true, Patch: toJSON(patch)})))
		requirePatched(t, `metadata: {annotations: {kcp.io/cluster: shop}}`, answer.Response.Patch, `metadata: {annotations: {kcp.io/cluster: shop, seen: x}}`)
	}
}

func TestAnswerWithoutAPatchIsPassedOn(t *testing.T) {
	want := admissionv1.AdmissionResponse{UID: "1", Warnings: []string{"careful"}}
	if diff := cmp.Diff(&want, decode[admissionv1.AdmissionReview](must(relayed(want))).Response); diff != "" {
		t.Error(diff)
	}
}

func TestAnswerThatCannotBeCheckedIsRefused(t *testing.T) {
	for _, answer := range []string{``, `<html>`, `{}`, `{"Response":{"allowed":true}}`, `{"response":{"allowed":true,"patch":"e30="}}`} {
		if got, err := keepWorkspace([]byte(answer), "shop"); err == nil {
			t.Errorf("%q is passed on as %s", answer, got)
		}
	}
}

func TestOnlyAWebhooksChangesReachTheRealPod(t *testing.T) {
	const (
		before = `{metadata: {labels: {app: web, old: x}, annotations: {}}, spec: {containers: [{name: app, image: app, env: [{name: A, value: a}]}]}}`
		after  = `{metadata: {labels: {app: web}, annotations: {injected: x}}, spec: {volumes: [{name: shared, emptyDir: {}}],
  containers: [{name: app, image: app, env: [{name: A, value: b}]}, {name: sidecar, image: proxy}]}}`
		real = `{kind: Pod, metadata: {generateName: web-, labels: {app: web, old: x, hash: h}}, spec: {priority: 7, volumes: [{name: clusters}],
  containers: [{name: app, image: mirror/app, env: [{name: A, value: a}, {name: CLUSTERS, value: c}]}]}}`
	)
	requirePatched(t, real, must(json.Marshal(must(carryOver(toJSON(before), toJSON(after), toJSON(real))))),
		`{kind: Pod, metadata: {generateName: web-, labels: {app: web, hash: h}, annotations: {injected: x}},
  spec: {priority: 7, volumes: [{name: shared, emptyDir: {}}, {name: clusters}],
    containers: [{name: app, image: mirror/app, env: [{name: A, value: b}, {name: CLUSTERS, value: c}]}, {name: sidecar, image: proxy}]}}`)
	if steps := must(carryOver(toJSON(before), toJSON(before), toJSON(real))); steps != nil {
		t.Errorf("without a change the patch is %v", steps)
	}
}
