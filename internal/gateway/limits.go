package gateway

import (
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/route"
)

// maxLists is how many lists of one workspace a replica holds in memory at once.
const maxLists = 4

// slots counts what each workspace has open.
type slots struct {
	limit int

	mu          sync.Mutex
	byWorkspace map[string]int
}

// change refuses to go over the limit.
func (s *slots) change(workspace string, by int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byWorkspace == nil {
		s.byWorkspace = map[string]int{}
	}
	if s.byWorkspace[workspace]+by > s.limit {
		return false
	}
	if s.byWorkspace[workspace] += by; s.byWorkspace[workspace] == 0 {
		delete(s.byWorkspace, workspace)
	}
	return true
}

// admit takes a slot for a stream through a tunnel of this replica.
func (g *gateway) admit(cluster string) (release func(), err error) {
	if !g.streams.change(cluster, +1) {
		return nil, route.Refusal(http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests,
			"this workspace has %d streams open, which is the gateway's limit: end some logs, exec, port-forward or watches of Events", g.streams.limit)
	}
	g.metrics.streams.Inc()
	return func() {
		g.streams.change(cluster, -1)
		g.metrics.streams.Dec()
	}, nil
}

// admitList checks the caller first, so that no stranger can use up a workspace's slots. Clients try a refused list again by themselves.
func (g *gateway) admitList(w http.ResponseWriter, r *http.Request, c caller, asked route.Route) (release func(), err error) {
	if err := c.mayAsk(r, asked); err != nil {
		return nil, err
	}
	if !g.lists.change(asked.Workspace, +1) {
		w.Header().Set("Retry-After", "1")
		return nil, apierrors.NewTooManyRequests("this workspace is asking for too many lists of Events or metrics at once", 1)
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(2 * time.Minute)) // Both versions of HTTP take one.
	return func() { g.lists.change(asked.Workspace, -1) }, nil
}
