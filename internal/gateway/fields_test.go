package gateway

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/internal/route"
)

func TestWatchByFieldShowsObjectsComingAndGoing(t *testing.T) {
	r := httptest.NewRequest(http.MethodGet, "/clusters/ws/api/v1/pods?watch=1&resourceVersion=7&fieldSelector=status.phase%3DRunning,metadata.namespace%3Dshop", nil)
	filter := takeFieldFilter(r, addressOf(r))
	if left := r.URL.Query().Get("fieldSelector"); left != "metadata.namespace=shop" {
		t.Errorf("kcp is asked for %q", left)
	}
	var stream, got strings.Builder
	for line := range strings.SplitSeq("ADDED a Pending,MODIFIED a Running,MODIFIED a Running,MODIFIED a Failed,DELETED a Failed,MODIFIED listed Failed", ",") {
		words := strings.Fields(line)
		fmt.Fprintf(&stream, `{"type":%q,"object":{"metadata":{"uid":%q},"status":{"phase":%q}}}`, words[0], words[1], words[2])
	}
	answer := &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(stream.String()))}
	if err := filter.edit(r)(answer); err != nil { //nolint:bodyclose // It is a function, and no response.
		t.Fatal(err)
	}
	var change route.Change[corev1.Pod]
	for decoder := json.NewDecoder(answer.Body); decoder.Decode(&change) == nil; {
		fmt.Fprint(&got, change.Type, " ", change.Object.UID, ",")
	}
	if want := "ADDED a,MODIFIED a,DELETED a,DELETED listed,"; got.String() != want {
		t.Errorf("got %s, want %s", &got, want)
	}
}
