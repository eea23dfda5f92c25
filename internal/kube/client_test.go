package kube

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/test/fakeapi"
)

var secret = Ref{Cluster: "tenant", Resource: Secrets.WithVersion("v1"), Namespace: "default", Name: "login"}

// exchange answers every request alike, and keeps the last one.
type exchange struct {
	code   int
	header http.Header
	answer string
	url    string
	body   []byte
}

func (e *exchange) client() Client {
	return Client{URL: "https://kcp.test", Transport: fakeapi.Transport(func(req *http.Request) (response *http.Response, err error) {
		e.url = req.URL.String()
		e.body, err = io.ReadAll(req.Body)
		return &http.Response{StatusCode: e.code, Header: e.header, Body: io.NopCloser(strings.NewReader(e.answer))}, err
	})}
}

func TestDeletesCarryTheirPreconditions(t *testing.T) {
	e := &exchange{code: 200, answer: "{}"}
	sent := func(err error) string {
		var options metav1.DeleteOptions
		if err := errors.Join(err, json.Unmarshal(e.body, &options)); err != nil || *options.PropagationPolicy != metav1.DeletePropagationBackground {
			t.Fatalf("it sent %s: %v", e.body, err)
		}
		text, _ := json.Marshal(options.Preconditions)
		return string(text)
	}
	if got := sent(Delete(t.Context(), e.client(), secret, "u")); got != `{"uid":"u"}` {
		t.Errorf("Delete sent %s", got)
	}
	seen := &Object{ObjectMeta: metav1.ObjectMeta{UID: "u", ResourceVersion: "7"}}
	if got := sent(DeleteUnchanged(t.Context(), e.client(), secret, seen)); got != `{"uid":"u","resourceVersion":"7"}` {
		t.Errorf("DeleteUnchanged sent %s", got)
	}
}

func TestA404SaysOnlyWhatTheServerSaid(t *testing.T) {
	for _, tc := range []struct {
		answer, name string
		plain        bool
	}{
		{"404 page not found", "", true},
		{`{"message":"from a load balancer"}`, "", true},
		{`{"kind":"Status","reason":"NotFound","details":{"name":"login"}}`, "login", false},
		{`{"kind":"Status","reason":"NotFound","details":{"causes":[{"reason":"UnexpectedServerResponse","message":"404 page not found"}]}}`, "", false},
	} {
		_, err := Get[Object](t.Context(), (&exchange{code: 404, answer: tc.answer}).client(), secret)
		if status, _ := StatusOf(err); status.Code != 404 || status.Details.Name != tc.name || apierrors.IsUnexpectedServerError(err) != tc.plain {
			t.Errorf("%s became %+v", tc.answer, status)
		}
	}
}

func TestRetryAfterIsPassedOn(t *testing.T) {
	for _, answer := range []string{"slow down", `{"kind":"Status"}`} {
		_, err := Get[Object](t.Context(), (&exchange{code: 429, header: http.Header{"Retry-After": {"7"}}, answer: answer}).client(), secret)
		if seconds, _ := apierrors.SuggestsClientDelay(err); seconds != 7 {
			t.Errorf("with %s the delay is %d", answer, seconds)
		}
	}
}

func TestNamesStayInTheirPathSegment(t *testing.T) {
	e, ref := &exchange{code: 200, answer: "{}"}, secret
	ref.Name = "a/../b?c#d"
	if _, err := Get[Object](t.Context(), e.client(), ref); err != nil || e.url != "https://kcp.test/clusters/tenant/api/v1/namespaces/default/secrets/a%2F..%2Fb%3Fc%23d" {
		t.Errorf("it asked for %s: %v", e.url, err)
	}
}

func TestAppliedTextSurvivesBeingReadAsYAML(t *testing.T) {
	awkward := rapid.RuneFrom([]rune("<&\"\\\n\t \u007f\u0085\u00a0\u2028\ufeff\uffff😀"))
	rapid.Check(t, func(rt *rapid.T) {
		text, e := rapid.StringOf(rapid.OneOf(awkward, rapid.Rune())).Draw(rt, "text"), &exchange{code: 200, answer: "{}"}
		_, err := Apply(t.Context(), e.client(), secret, Map{"key": text})
		var got map[string]string
		if err := errors.Join(err, yaml.Unmarshal(e.body, &got)); err != nil || got["key"] != text {
			rt.Fatalf("%q arrived as %q: %v", text, got["key"], err)
		}
	})
}
