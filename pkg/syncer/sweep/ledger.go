package sweep

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

const (
	budgetWindow = time.Hour
	// deletionsKey holds a line for each recent deletion: the copy's UID, a space, and the time in RFC 3339.
	deletionsKey = "deletions"
	// stoppedKey is "true" while the guard has stopped the sweep.
	stoppedKey = "stopped"
)

// ledger is the guard's memory, in a ConfigMap in the cluster, where neither a
// restart nor kcp's loss of data resets it. Without it, sources that vanish a
// few at a time could empty the cluster. It is not safe for concurrent use.
type ledger struct {
	client kube.Client
	ref    kube.Ref

	loaded bool
	// charged goes by UID, so that a crash between a charge and its deletion costs nothing more.
	charged map[types.UID]time.Time
	stopped bool
}

func newLedger(client kube.Client, namespace string, id workload.Identity) *ledger {
	ref := kube.Ref{Resource: kube.ConfigMaps.WithVersion("v1"), Namespace: namespace, Name: "deletion-budget-" + strings.ToLower(id.Key())}
	return &ledger{client: client, ref: ref, charged: map[types.UID]time.Time{}}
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
	l.loaded, l.stopped = true, stored.Data[stoppedKey] == "true"
	for line := range strings.Lines(stored.Data[deletionsKey]) {
		uid, when, _ := strings.Cut(strings.TrimSpace(line), " ")
		if at, err := time.Parse(time.RFC3339, when); err == nil {
			l.charged[types.UID(uid)] = at
		}
	}
	return nil
}

// spent returns how many deletions were charged in the last hour.
func (l *ledger) spent() int {
	maps.DeleteFunc(l.charged, func(_ types.UID, at time.Time) bool { return time.Since(at) > budgetWindow })
	return len(l.charged)
}

func (l *ledger) has(uid types.UID) bool { return time.Since(l.charged[uid]) <= budgetWindow }

func (l *ledger) charge(ctx context.Context, uid types.UID) error {
	charged := maps.Clone(l.charged)
	charged[uid] = time.Now()
	return l.save(ctx, charged, l.stopped)
}

func (l *ledger) setStopped(ctx context.Context, stopped bool) error {
	return l.save(ctx, l.charged, stopped)
}

func (l *ledger) save(ctx context.Context, charged map[types.UID]time.Time, stopped bool) error {
	var text strings.Builder
	for _, uid := range slices.Sorted(maps.Keys(charged)) {
		fmt.Fprintln(&text, uid, charged[uid].UTC().Format(time.RFC3339))
	}
	_, err := kube.Apply(ctx, l.client, l.ref, kube.Map{
		"apiVersion": "v1", "kind": "ConfigMap", "metadata": kube.Map{"name": l.ref.Name},
		"data": kube.Map{deletionsKey: text.String(), stoppedKey: strconv.FormatBool(stopped)},
	})
	if err != nil {
		return fmt.Errorf("record the deletion budget: %w", err)
	}
	l.charged, l.stopped = charged, stopped
	return nil
}
