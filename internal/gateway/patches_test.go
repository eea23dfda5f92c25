package gateway

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/kube"
)

func TestStrategicPatchKeepsTheRestAndOnlyItsOwnConflictsAreRetried(t *testing.T) {
	const containers = `"spec":{"containers":[{"image":"new","name":"app"}]}`
	const merged = `"spec":{"containers":[{"args":["serve"],"image":"new","name":"app"},{"name":"side"}]}`
	kcp := kube.Client{Transport: roundTripper(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(
			`{"metadata":{"resourceVersion":"7"},"spec":{"containers":[{"name":"app","image":"old","args":["serve"]},{"name":"side"}]}}`))}, nil
	})}
	for patch, want := range map[string]string{
		`{` + containers + `}`: strings.Repeat(`{"metadata":{"resourceVersion":"7"},`+merged+`}`, maxUpdateTries),
		`{"metadata":{"resourceVersion":"6"},` + containers + `}`: `{"metadata":{"resourceVersion":"6"},` + merged + `}`,
	} {
		var sent strings.Builder
		r := httptest.NewRequest(http.MethodPatch, "/clusters/ws/api/v1/namespaces/shop/pods/web", nil)
		answer, err := caller{kcp: kcp}.merging(r.URL.Path, addressOf(r), []byte(patch), roundTripper(func(r *http.Request) (*http.Response, error) {
			sent.Write(must(io.ReadAll(r.Body)))
			return refusal(apierrors.NewConflict(kube.Pods, "web", io.EOF)), nil
		})).RoundTrip(r)
		if err != nil {
			t.Fatal(err)
		}
		if answer.Body.Close(); answer.StatusCode != http.StatusConflict || sent.String() != want {
			t.Errorf("%s gives %d after %.300s", patch, answer.StatusCode, &sent)
		}
	}
}
