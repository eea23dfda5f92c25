//go:build bench

package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/test/bench/report"
)

const editPrefix = "edit-"

// edit is a change that carries its number, by which the ledger knows it.
type edit struct {
	name   string
	number int
	sent   time.Time
}

var editNumbers atomic.Int64

// edit changes a ConfigMap in kcp, or the status of a Service's copy.
func (r *run) edit(ctx context.Context, probe source) (edit, error) {
	e := edit{name: probe.name, number: int(editNumbers.Add(1))}
	client, ref, patch := r.kcp, probe.ref(), `{"data":{"edit":"%s%d"}}`
	if probe.resource == kube.Services {
		client, ref, patch = r.cluster, r.copyRef(probe), `{"status":{"loadBalancer":{"ingress":[{"hostname":"%s%d.example.com"}]}}}`
		ref.Subresource = "status"
	}
	e.sent = time.Now()
	_, err := kube.Patch[struct{}](ctx, client, ref, json.RawMessage(fmt.Sprintf(patch, editPrefix, e.number)))
	return e, err
}

// keepEditing edits the probes in turn, a few times a second, until stop is called.
func (r *run) keepEditing(probes []source) (stop func() []edit) {
	var edits []edit
	var wg sync.WaitGroup
	done := make(chan struct{})
	wg.Go(func() {
		for i, tick := 0, time.Tick(200*time.Millisecond); ; i++ {
			e, err := r.edit(r.t.Context(), probes[i%len(probes)])
			if err != nil {
				r.t.Error(err)
				return
			}
			edits = append(edits, e)
			select {
			case <-done:
				return
			case <-tick:
			}
		}
	})
	return func() []edit {
		close(done)
		wg.Wait()
		return edits
	}
}

// recordTail waits up to the limit for the edits. One that has not arrived by then counts with its age.
func (r *run) recordTail(measure string, edits []edit, limit time.Duration) {
	var delays []float64
	quality, deadline := report.Measured, time.Now().Add(limit)
	for _, e := range edits {
		delay, arrived := r.delay(e, time.Until(deadline))
		if delays = append(delays, delay); !arrived {
			quality = report.AtLeast
		}
	}
	if len(delays) > 0 {
		r.record(measure, r.who, report.Percentile(delays, 99), quality)
	}
}

// delay returns the milliseconds from sending an edit until the other side had accepted it.
func (r *run) delay(e edit, limit time.Duration) (float64, bool) {
	if !await(limit, func() bool { return !r.ledger.deliveredAt(e).IsZero() }) {
		return milliseconds(time.Since(e.sent)), false
	}
	return milliseconds(r.ledger.deliveredAt(e).Sub(e.sent)), true
}
