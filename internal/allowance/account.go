package allowance

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// weight is what sources count for, or may.
type weight struct{ objects, bytes int64 }

// weightOf counts a mirror's bytes, since anybody can mark an object as one.
func weightOf(key kube.Key, source *kube.Object) weight {
	if _, mirror := source.Mirror(); mirror || slices.Contains(upstream.Consulted, key.Resource) {
		return weight{bytes: int64(source.Size)}
	}
	return weight{objects: 1, bytes: int64(source.Size)}
}

func (w weight) plus(other weight, times int64) weight {
	return weight{w.objects + times*other.objects, w.bytes + times*other.bytes}
}

// passes returns the limit that is passed, or "".
func (w weight) passes(limits weight) corev1.ResourceName {
	switch {
	case w.bytes > limits.bytes:
		return quota.Bytes
	case w.objects > limits.objects:
		return quota.Objects
	}
	return ""
}

// account is one workspace's.
type account struct {
	used     weight
	admitted map[kube.KeyHash]weight
	refused  map[kube.Key]refusal
	// opened is zero once the account has been ranked.
	opened time.Time
}

type refusal struct {
	weight
	// limit is the one that the source would pass.
	limit corev1.ResourceName
}

func newAccount() *account {
	return &account{admitted: map[kube.KeyHash]weight{}, refused: map[kube.Key]refusal{}}
}

func (a *account) contested(limits weight) bool {
	return len(a.refused) > 0 || a.used.passes(limits) != ""
}

// admit reports whether it has changed anything. Only more than a source already has can be refused.
func (a *account) admit(key kube.Key, w, limits weight) bool {
	id := key.Hash()
	had, known := a.admitted[id]
	if known && had == w {
		return false
	}
	if w.objects <= had.objects {
		limits.objects = quota.Max
	}
	a.forget(key)
	if passed := a.used.plus(w, 1).passes(limits); passed != "" {
		a.refused[key] = refusal{w, passed}
	} else {
		a.used, a.admitted[id] = a.used.plus(w, 1), w
	}
	return true
}

func (a *account) forget(key kube.Key) bool {
	id := key.Hash()
	had, known := a.admitted[id]
	known = known || a.refused[key].limit != ""
	a.used = a.used.plus(had, -1)
	delete(a.admitted, id)
	delete(a.refused, key)
	return known
}

type entry struct {
	upstream.Source
	// running is true if the cluster has it, or may.
	running bool
}

// rank admits what runs, smallest first and however many they are, and then the rest by age. It returns those whose
// answer has changed. What the account has of other sources, which are on their way into the cache, stays as it is.
func (a *account) rank(entries []entry, limits weight) (changed []upstream.Source) {
	before := map[kube.Key]refusal{}
	entries = slices.DeleteFunc(entries, func(e entry) bool {
		if before[e.Key] = a.refused[e.Key]; before[e.Key].limit == "" {
			before[e.Key] = refusal{weight: a.admitted[e.Key.Hash()]}
		}
		return !a.forget(e.Key)
	})
	slices.SortFunc(entries, func(x, y entry) int {
		switch {
		case x.running != y.running:
			return map[bool]int{true: -1, false: 1}[x.running]
		case x.running && before[x.Key].bytes != before[y.Key].bytes:
			return cmp.Compare(before[x.Key].bytes, before[y.Key].bytes)
		}
		return cmp.Or(x.CreationTimestamp.Compare(y.CreationTimestamp.Time), cmp.Compare(x.Name, y.Name), cmp.Compare(x.UID, y.UID))
	})
	for _, e := range entries {
		own := limits
		if e.running {
			own.objects = quota.Max
		}
		if a.admit(e.Key, before[e.Key].weight, own); a.refused[e.Key].limit != before[e.Key].limit {
			changed = append(changed, e.Source)
		}
	}
	a.opened = time.Time{}
	return changed
}
