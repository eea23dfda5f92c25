package shares

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/pkg/syncer/downstream"
)

const (
	// shortAfter is how long a workload lacks pods before that is worth a turn. Most have them by then.
	shortAfter = time.Second
	// turnLength is how long a namespace keeps all that is free, once that is in force.
	turnLength = 2 * time.Second
)

// demand is what a workspace's namespaces want.
type demand struct {
	// short holds the workloads of each namespace that lack pods, and asked the namespaces in which a copy was just refused.
	short map[string][]downstream.Member
	asked sets.Set[string]
	// state changes with the limits and the use.
	state string
}

// turns gives each namespace that runs short one turn, and no more until something has changed. So a full workspace is quiet.
type turns struct {
	current string
	// ends is zero until the turn is in force.
	ends time.Time
	// waiting holds since when each namespace has wanted a turn.
	waiting map[string]time.Time
	// had holds the demand with which each last had one.
	had map[string]string
	// asked holds those that have asked for a turn, until it comes.
	asked  sets.Set[string]
	raised sets.Set[string]
}

// advance returns the namespace whose turn it is, or "".
func (t *turns) advance(now time.Time, d demand) string {
	if !t.ends.IsZero() && now.After(t.ends) {
		t.current, t.ends = "", time.Time{}
	}
	waiting, had := map[string]time.Time{}, map[string]string{}
	for namespace, workloads := range d.short {
		had[namespace] = t.had[namespace]
		if wants := d.state + describe(workloads); namespace == t.current {
			had[namespace] = wants
		} else if wants != had[namespace] {
			waiting[namespace] = cmp.Or(t.waiting[namespace], now)
		}
	}
	t.asked = t.asked.Union(d.asked).Delete(t.current)
	for namespace := range t.asked {
		waiting[namespace] = cmp.Or(t.waiting[namespace], now.Add(-shortAfter))
	}
	t.waiting, t.had = waiting, had
	if t.current == "" && len(waiting) > 0 {
		next := slices.MinFunc(slices.Sorted(maps.Keys(waiting)), func(a, b string) int { return waiting[a].Compare(waiting[b]) })
		if now.Sub(waiting[next]) >= shortAfter {
			t.current, t.had[next] = next, d.state+describe(d.short[next])
			delete(t.waiting, next)
			t.asked.Delete(next)
		}
	}
	return t.current
}

func describe(workloads []downstream.Member) string {
	var names []string
	for _, w := range workloads {
		names = append(names, fmt.Sprint(w.UID, w.Generation))
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func (t *turns) noteRaise(namespace string) { t.raised = t.raised.Union(sets.New(namespace)) }

// inForce starts the clock of a turn, and returns the namespaces whose shares were raised since the last call.
func (t *turns) inForce(now time.Time) (raised sets.Set[string]) {
	if t.current != "" && t.ends.IsZero() {
		t.ends = now.Add(turnLength)
	}
	raised, t.raised = t.raised, nil
	return raised
}

// pending reports whether the passing of time will change the turn.
func (t *turns) pending() bool { return t.current != "" || len(t.waiting) > 0 }
