package allowance

import (
	"cmp"
	"hash/maphash"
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
func weightOf(source *kube.Object) weight {
	if _, mirror := source.Mirror(); mirror {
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
	used weight
	// admitted goes by a hash of the key, which takes a tenth of the memory.
	admitted map[uint64]weight
	// refused holds the limit that each would pass.
	refused map[kube.Key]corev1.ResourceName
	// opened is zero once the account has been ranked.
	opened time.Time
}

var seed = maphash.MakeSeed()

func newAccount() *account {
	return &account{admitted: map[uint64]weight{}, refused: map[kube.Key]corev1.ResourceName{}}
}

// admit reports whether it has changed anything. Only more than a source already has can be refused.
func (a *account) admit(key kube.Key, w, limits weight) bool {
	id := maphash.Comparable(seed, key)
	had, known := a.admitted[id]
	if known && had == w {
		return false
	}
	if w.objects <= had.objects {
		limits.objects = quota.Max
	}
	a.forget(key)
	if passed := a.used.plus(w, 1).passes(limits); passed != "" {
		a.refused[key] = passed
	} else {
		a.used, a.admitted[id] = a.used.plus(w, 1), w
	}
	return true
}

func (a *account) forget(key kube.Key) bool {
	id := maphash.Comparable(seed, key)
	had, known := a.admitted[id]
	known = known || a.refused[key] != ""
	a.used = a.used.plus(had, -1)
	delete(a.admitted, id)
	delete(a.refused, key)
	return known
}

type entry struct {
	upstream.Source
	weight
	// running is true if the cluster has it, or may.
	running bool
}

// ranked admits what runs, smallest first and however many they are, and then the rest by age.
func ranked(entries []entry, limits weight) *account {
	slices.SortFunc(entries, func(a, b entry) int {
		switch {
		case a.running != b.running:
			return map[bool]int{true: -1, false: 1}[a.running]
		case a.running && a.bytes != b.bytes:
			return cmp.Compare(a.bytes, b.bytes)
		}
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID))
	})
	a := newAccount()
	for _, e := range entries {
		if e.running {
			a.admit(e.Key, e.weight, weight{objects: quota.Max, bytes: limits.bytes})
		} else {
			a.admit(e.Key, e.weight, limits)
		}
	}
	return a
}
