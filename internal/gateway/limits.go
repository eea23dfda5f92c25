package gateway

import (
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/route"
)

// maxLists is how many lists of one workspace a replica holds in memory at once.
const maxLists = 4

// admit takes a slot for a stream through a tunnel of this replica.
func (g *gateway) admit(cluster string) (release func(), err error) {
	if !g.streams.Take(cluster, g.maxStreams) {
		return nil, route.Refusal(http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests,
			"this workspace has %d streams open, which is the gateway's limit: end some logs, exec, port-forward or watches of Events", g.maxStreams)
	}
	g.metrics.streams.Inc()
	return func() {
		g.streams.Release(cluster)
		g.metrics.streams.Dec()
	}, nil
}

// admitList checks the caller first, so that no stranger can use up a workspace's slots. Clients try a refused list again by themselves.
func (g *gateway) admitList(w http.ResponseWriter, r *http.Request, c caller, asked route.Route) (release func(), err error) {
	if err := c.mayAsk(r, asked); err != nil {
		return nil, err
	}
	if !g.lists.Take(asked.Workspace, maxLists) {
		w.Header().Set("Retry-After", "1")
		return nil, apierrors.NewTooManyRequests("this workspace is asking for too many lists of Events or metrics at once", 1)
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(2 * time.Minute)) // Both versions of HTTP take one.
	return func() { g.lists.Release(asked.Workspace) }, nil
}
