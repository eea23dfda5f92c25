package gateway

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestDeleteIsAnsweredOnceTheSyncerHasLetGo(t *testing.T) {
	const ours = workload.FinalizerPrefix + "key"
	reply := func(code int, body string) *http.Response {
		return &http.Response{StatusCode: code, Body: io.NopCloser(strings.NewReader(body))}
	}
	for name, c := range map[string]struct {
		finalizer, form   string
		held, least, most time.Duration
	}{
		"an object":         {ours, "%s", time.Second / 2, time.Second / 2, time.Second},
		"a collection":      {ours, `{"items":[%s]}`, time.Second / 2, time.Second / 2, time.Second},
		"a cluster is away": {ours, "%s", time.Hour, deletionPatience, deletionPatience},
		"another's hold":    {"example.com/theirs", "%s", time.Hour, 0, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, object := time.Now(), `{"metadata":{"name":"web","deletionTimestamp":"2000-01-01T00:00:00Z","finalizers":["`+c.finalizer+`"]}}`
			kcp := kube.Client{Transport: roundTripper(func(*http.Request) (*http.Response, error) {
				if time.Since(began) < c.held {
					return reply(http.StatusOK, object), nil
				}
				return reply(http.StatusNotFound, "{}"), nil
			})}
			answer := reply(http.StatusOK, fmt.Sprintf(c.form, object))
			defer answer.Body.Close()
			err := caller{kcp: kcp}.awaitDeletion(t.Context(), "/services", address{}, answer)
			if took := time.Since(began); err != nil || took < c.least || took > c.most || string(must(io.ReadAll(answer.Body))) != fmt.Sprintf(c.form, object) {
				t.Errorf("%s: it took %s, with %v", name, took, err)
			}
		})
	}
}
