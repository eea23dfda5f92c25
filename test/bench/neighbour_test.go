//go:build bench

package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/test/bench/report"
	"github.com/syncer/syncer/test/framework/proxy"
)

// editingPeriod gives 150 edits, so that the 99th percentile is not the slowest.
const editingPeriod = 30 * time.Second

// TestNeighbour times a quiet tenant's edits alone, and then beside one that does its worst to the syncer.
// What that one does to the API servers is theirs to share out, so its objects are made between the two.
func TestNeighbour(t *testing.T) {
	onBoth(t, func(t *testing.T, l *lab) {
		w := l.newWorld()
		tenants := w.addTenants(2)
		probes := spread(probePrefix, 10, tenants[:1], kube.ConfigMaps)
		w.create(probes)
		l.snapshot()
		for range *rounds {
			l.reset()
			r := w.start(ours)
			r.requireSynced(probes)
			r.timeEdits(aloneEdit, probes)
			r.makeNoise(tenants[1])
			r.timeEdits(besideEdit, probes)
			r.record(noisyPeak, ours, r.peakMemory(), report.Measured)
			r.syncer.Kill()
		}
	})
}

func (r *run) timeEdits(measure string, probes []source) {
	r.settle()
	stop := r.keepEditing(probes)
	time.Sleep(editingPeriod)
	r.recordTail(measure, stop(), longest)
}

// makeNoise gives a workspace a backlog whose every write hangs until it is denied, and more data than its limit.
func (r *run) makeNoise(cluster string) {
	denial := apierrors.NewTooManyRequests(`admission webhook "own.example.com" denied the request`, 0)
	hangAndDeny := func(ctx context.Context, request proxy.Request, _ func() *http.Response) *http.Response {
		return proxy.Delay(10*time.Second)(ctx, request, func() *http.Response { return proxy.Error(denial)(ctx, request, nil) })
	}
	r.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Cluster: cluster, Writes: true}, Action: hangAndDeny})
	r.create(spread(workPrefix, 1000, []string{cluster}, kube.Services))

	data := strings.Repeat("x", 900<<10)
	r.each(100, func(ctx context.Context, i int) error {
		large := source{resource: kube.ConfigMaps, cluster: cluster, name: fmt.Sprint("large-", i)}
		_, err := kube.Create[struct{}](ctx, r.kcp, large.ref(), json.RawMessage(
			fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q},"data":{"key":%q}}`, large.name, data)))
		return err
	})
}
