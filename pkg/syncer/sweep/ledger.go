package sweep

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

const (
	budgetWindow = time.Hour
	// ledgerKey holds the times of recent deletions in RFC 3339, one on each line.
	ledgerKey = "deletions"
)

// ledger records the deletions charged to the budget in a ConfigMap in the
// cluster, where neither a restart nor kcp's loss of data resets it. Without
// it, sources that vanish a few at a time could empty the cluster.
type ledger struct {
	client kube.Client
	ref    kube.Ref

	mu     sync.Mutex
	loaded bool
	times  []time.Time
}

func newLedger(client kube.Client, namespace string, id workload.Identity) *ledger {
	return &ledger{client: client, ref: kube.Ref{Resource: kube.ConfigMaps.WithVersion("v1"), Namespace: namespace, Name: "deletion-budget-" + strings.ToLower(id.Key())}}
}

func (l *ledger) load(ctx context.Context) error {
	if l.loaded {
		return nil
	}
	stored, err := kube.Get[corev1.ConfigMap](ctx, l.client, l.ref)
	if retry.Gone(err, l.ref.Name) {
		stored, err = &corev1.ConfigMap{}, nil
	}
	if err != nil {
		return fmt.Errorf("read the deletion budget: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.loaded = true
	for field := range strings.FieldsSeq(stored.Data[ledgerKey]) {
		if at, err := time.Parse(time.RFC3339, field); err == nil {
			l.times = append(l.times, at)
		}
	}
	return nil
}

func (l *ledger) recent() []time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.times = slices.DeleteFunc(l.times, func(at time.Time) bool { return time.Since(at) > budgetWindow })
	return slices.Clone(l.times)
}

func (l *ledger) spent() int { return len(l.recent()) }

func (l *ledger) charge(ctx context.Context) error {
	times := append(l.recent(), time.Now())
	var text strings.Builder
	for _, at := range times {
		text.WriteString(at.UTC().Format(time.RFC3339) + "\n")
	}
	_, err := kube.Apply(ctx, l.client, l.ref, kube.Map{
		"apiVersion": "v1", "kind": "ConfigMap", "metadata": kube.Map{"name": l.ref.Name}, "data": kube.Map{ledgerKey: text.String()},
	})
	if err != nil {
		return fmt.Errorf("record the deletion budget: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.times = times
	return nil
}
