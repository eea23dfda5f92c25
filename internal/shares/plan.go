package shares

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
)

// share is one namespace's ResourceQuota.
type share struct {
	namespace string
	// object is nil until it is made.
	object *kube.Object
	// hard is what we have asked for. Admission goes by enforced, which follows a moment later.
	hard, enforced, used corev1.ResourceList
}

func shareOf(namespace string, object *kube.Object) share {
	if object == nil {
		return share{namespace: namespace}
	}
	status := kube.Field[corev1.ResourceQuotaStatus](object, "status")
	return share{namespace: namespace, object: object, hard: kube.Field[corev1.ResourceQuotaSpec](object, "spec").Hard, enforced: status.Hard, used: status.Used}
}

// step is the next hard limit of one share.
type step struct {
	hard corev1.ResourceList
	// partial is true while it is to get more, once others have given that up.
	partial bool
	raises  bool
}

// plan divides a workspace's limits. What is free goes to the namespace whose turn it is or, without one, to all alike.
// A share is raised only by what no other could still use, so together they never admit more than the limit.
func plan(limits corev1.ResourceList, shares []share, turn string) []step {
	steps := make([]step, len(shares))
	for i := range steps {
		steps[i].hard = corev1.ResourceList{}
	}
	for name, amount := range limits {
		limit := quota.Count(name, amount)
		room, held := roomIn(name, limit, shares)
		for i, wanted := range ideal(name, limit, shares, turn) {
			next := min(wanted, held[i]+room)
			room -= max(next-held[i], 0)
			steps[i].hard[name] = quota.Amount(name, next, amount)
			steps[i].partial = steps[i].partial || next < wanted
			steps[i].raises = steps[i].raises || next > quota.Count(name, shares[i].hard[name])
		}
	}
	return steps
}

// roomIn returns what no share could still use, and what each could. There is no room while one has yet to be counted.
func roomIn(name corev1.ResourceName, limit int64, shares []share) (room int64, held []int64) {
	room = limit
	for _, s := range shares {
		most := max(quota.Count(name, s.hard[name]), quota.Count(name, s.enforced[name]), quota.Count(name, s.used[name]))
		if _, counted := s.used[name]; !counted {
			room = 0
		}
		room, held = max(room-most, 0), append(held, most)
	}
	return room, held
}

func ideal(name corev1.ResourceName, limit int64, shares []share, turn string) (hard []int64) {
	free, given, tightest, count := limit, int64(0), int64(quota.Max), int64(len(shares))
	for _, s := range shares {
		used, current := quota.Count(name, s.used[name]), quota.Count(name, s.hard[name])
		free, given, tightest = max(free-used, -quota.Max), min(given+current, quota.Max), min(tightest, current-used)
		hard = append(hard, current)
	}
	// Shares that are nearly even are not worth a write.
	if turn == "" && free >= 0 && given == limit && tightest >= free/count/2 {
		return hard
	}
	for i, s := range shares {
		var portion int64
		switch {
		case free < 0 || s.namespace == turn:
			portion = free // Past the limit, nothing new starts until the whole excess has gone.
		case turn == "" && int64(i) < free%count:
			portion = free/count + 1
		case turn == "":
			portion = free / count
		}
		hard[i] = max(quota.Count(name, s.used[name])+portion, 0)
	}
	return hard
}

// usedBy adds up the shares.
func usedBy(shares []share) corev1.ResourceList {
	used := corev1.ResourceList{}
	for _, s := range shares {
		quota.Add(used, s.used)
	}
	return used
}

// without takes what is used elsewhere off the limits.
func without(limits, used corev1.ResourceList) corev1.ResourceList {
	left := corev1.ResourceList{}
	for name, amount := range limits {
		left[name] = quota.Amount(name, max(quota.Count(name, amount)-quota.Count(name, used[name]), 0), amount)
	}
	return left
}
