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
	// deletionsKey holds a line for each recent deletion: the copy's UID, the time in RFC 3339, and the workspace. Early lines lack that.
	deletionsKey = "deletions"
	// stoppedKey is "true" while the guard has stopped the sweep of every workspace.
	stoppedKey = "stopped"
	// workspacesKey holds a line for each that is stopped by itself: its name, and since when.
	workspacesKey = "stoppedWorkspaces"
)

// stops holds since when the sweep of a workspace, or of everyWorkspace, is stopped.
type stops map[string]time.Time

func (s stops) add(workspace string) {
	if s[workspace].IsZero() {
		s[workspace] = time.Now()
	}
}

func (s stops) cover(workspace string) bool {
	return !s[workspace].IsZero() || !s[everyWorkspace].IsZero()
}

type charge struct {
	at        time.Time
	workspace string
}

// ledger is the guard's memory, in a ConfigMap in the cluster, where neither a
// restart nor kcp's loss of data resets it. Without it, sources that vanish a
// few at a time could empty the cluster. It is not safe for concurrent use.
type ledger struct {
	client kube.Client
	ref    kube.Ref

	loaded bool
	// charged goes by UID, so that a crash between a charge and its deletion costs nothing more.
	charged map[types.UID]charge
	stops   stops
}

func newLedger(client kube.Client, namespace string, id workload.Identity) *ledger {
	ref := kube.Ref{Resource: kube.ConfigMaps.WithVersion("v1"), Namespace: namespace, Name: "deletion-budget-" + strings.ToLower(id.Key())}
	return &ledger{client: client, ref: ref, charged: map[types.UID]charge{}, stops: stops{}}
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
	if l.loaded = true; stored.Data[stoppedKey] == "true" {
		l.stops.add(everyWorkspace)
	}
	eachLine(stored.Data[workspacesKey], func(workspace string, at time.Time, _ string) { l.stops[workspace] = at })
	eachLine(stored.Data[deletionsKey], func(uid string, at time.Time, workspace string) { l.charged[types.UID(uid)] = charge{at, workspace} })
	return nil
}

// eachLine skips the lines whose second word is no time.
func eachLine(text string, visit func(first string, at time.Time, third string)) {
	for line := range strings.Lines(text) {
		words := append(strings.Fields(line), "", "")
		if at, err := time.Parse(time.RFC3339, words[1]); err == nil {
			visit(words[0], at, words[2])
		}
	}
}

// spent returns the deletions that were charged to each workspace in the last hour.
func (l *ledger) spent() map[string]loss {
	maps.DeleteFunc(l.charged, func(_ types.UID, c charge) bool { return time.Since(c.at) > budgetWindow })
	losses := map[string]loss{}
	for _, c := range l.charged {
		losses[c.workspace] = loss{spent: losses[c.workspace].spent + 1}
	}
	return losses
}

func (l *ledger) has(uid types.UID) bool { return time.Since(l.charged[uid].at) <= budgetWindow }

func (l *ledger) charge(ctx context.Context, uid types.UID, workspace string) error {
	charged := maps.Clone(l.charged)
	charged[uid] = charge{time.Now(), workspace}
	return l.save(ctx, charged, l.stops)
}

func (l *ledger) setStops(ctx context.Context, stopped stops) error {
	return l.save(ctx, l.charged, maps.Clone(stopped))
}

func (l *ledger) save(ctx context.Context, charged map[types.UID]charge, stopped stops) error {
	var deletions, workspaces strings.Builder
	for _, uid := range slices.Sorted(maps.Keys(charged)) {
		fmt.Fprintln(&deletions, uid, charged[uid].at.UTC().Format(time.RFC3339), charged[uid].workspace)
	}
	for _, name := range slices.Sorted(maps.Keys(stopped)) {
		if name != everyWorkspace {
			fmt.Fprintln(&workspaces, name, stopped[name].UTC().Format(time.RFC3339))
		}
	}
	_, err := kube.Apply(ctx, l.client, l.ref, kube.Map{
		"apiVersion": "v1", "kind": "ConfigMap", "metadata": kube.Map{"name": l.ref.Name},
		"data": kube.Map{deletionsKey: deletions.String(), stoppedKey: strconv.FormatBool(stopped.cover(everyWorkspace)), workspacesKey: workspaces.String()},
	})
	if err != nil {
		return fmt.Errorf("record the deletion budget: %w", err)
	}
	l.charged, l.stops = charged, stopped
	return nil
}
