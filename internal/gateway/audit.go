package gateway

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/route"
)

// headerFrom is the caller's address, from the replica that passes a stream on. Anybody can send it, so it is logged beside the true one.
const headerFrom = "X-Workload-Gateway-From"

// record is a stream's audit line. It leaves out the query and a proxy's path, which may hold a tenant's secrets.
type record struct {
	cluster, target string
	code            int
	// elsewhere means that another replica writes the line.
	elsewhere bool
	// close writes it.
	close func()
}

func (g *gateway) newRecord(r *http.Request, c caller, asked route.Route) *record {
	record, began, ended := &record{close: func() {}}, time.Now(), make(chan time.Duration, 1)
	if asked.Subresource == "" {
		return record // Events and metrics are reads like those that kcp answers.
	}
	from := []any{"from", r.RemoteAddr}
	if origin := r.Header.Get(headerFrom); origin != "" {
		from = append(from, "for", origin[:min(len(origin), 64)])
	}
	record.close = func() { ended <- time.Since(began).Round(time.Millisecond) }
	g.auditing.Go(func() {
		user := c.name(context.Background(), asked.Workspace) // The token may have expired when the stream ends.
		if duration := <-ended; !record.elsewhere {
			g.metrics.ended.WithLabelValues(asked.Subresource, strconv.Itoa(record.code)).Inc()
			klog.Background().WithValues("user", user).WithValues(from...).Info("Stream",
				"workspace", asked.Workspace, "cluster", record.cluster, "target", record.target, "namespace", asked.Namespace,
				"resource", asked.Resource.Resource, "name", asked.Name, "kind", asked.Subresource, "code", record.code, "duration", duration)
		}
	})
	return record
}

// endStreams has each write its line before the process ends.
func (g *gateway) endStreams() {
	g.tunnels.closeAll()
	written := make(chan struct{})
	go func() {
		g.auditing.Wait()
		close(written)
	}()
	select {
	case <-written:
	case <-time.After(shutdownGrace):
	}
}
