package remote

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/internal/kube"
)

func TestOnlyWhatABusyServerDidNotStoreIsSentAgain(t *testing.T) {
	for message, again := range map[string]bool{"Internal error occurred: " + busyQuota: true, "etcdserver: request timed out": false} {
		var requests atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if requests.Add(1) == 1 {
				http.Error(w, message, http.StatusInternalServerError)
			}
		}))
		t.Cleanup(server.Close)
		api, err := New(&rest.Config{Host: server.URL})
		if err != nil {
			t.Fatal(err)
		}
		if err := api.Dynamic.Resource(kube.Namespaces.WithVersion("v1")).Delete(t.Context(), "shop", metav1.DeleteOptions{}); (err == nil) != again {
			t.Errorf("after %q the error is %v", message, err)
		}
	}
}
