package gateway

import (
	"net/http"
	"testing"

	"github.com/syncer/syncer/internal/route"
)

func TestAnotherTargetIsAskedOnlyIfTheFirstSaysSo(t *testing.T) {
	for code, want := range map[int]string{http.StatusOK: "", http.StatusBadGateway: "", http.StatusMisdirectedRequest: "c", route.StatusAskAnother: "bc"} {
		got, answer := "", &http.Response{StatusCode: code, Header: http.Header{route.HeaderTarget: {"c"}}}
		for _, pass := range nextToAsk([]route.Pass{{Key: "a"}, {Key: "b"}, {Key: "c"}}, "a", answer) {
			got += pass.Key
		}
		if got != want {
			t.Errorf("after %d it asks %q, want %q", code, got, want)
		}
	}
}
