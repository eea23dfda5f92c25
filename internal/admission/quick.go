package admission

import (
	"context"
	"slices"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// tryQuickly settles the usual edit, which removes nothing and needs no new default, with one cheap dry run.
// For such an edit a merge patch does what our apply will. Everything else, and every refusal, is left to the full trial.
func (t *trial) tryQuickly(ctx context.Context, desired *translate.Desired, old, copied *kube.Object) (warnings []string, ok bool) {
	if desired.NeedsLive() || !hasKeysOf(t.source.Labels, old.Labels) || !hasKeysOf(t.source.Annotations, old.Annotations) {
		return nil, false
	}
	// The cache has only a part of a workload's copy, so the source must tell whether anything is removed.
	if !covers(kube.Field[kube.Map](t.source.Object, "spec"), kube.Field[kube.Map](old, "spec")) {
		return nil, false
	}
	body := desired.Update(copied)
	if !covers(body, copied.Content("status")) {
		return nil, false
	}
	tried, err := kube.DryMerge(ctx, t.Client, t.refOf(copied), body)
	return tried.Warnings, err == nil && covers(body["spec"], tried.Object["spec"])
}

func hasKeysOf(now, before map[string]string) bool {
	for key := range before {
		if _, kept := now[key]; !kept {
			return false
		}
	}
	return true
}

// covers reports whether sent has a value, equal or not, for every field and list item that is stored.
func covers(sent, stored any) bool {
	switch stored := stored.(type) {
	case kube.Map:
		fields, _ := sent.(kube.Map)
		for name, value := range stored {
			if !covers(fields[name], value) {
				return false
			}
		}
	case []any:
		items, _ := sent.([]any)
		return len(items) >= len(stored) && slices.EqualFunc(items[:len(stored)], stored, covers)
	}
	return sent != nil || stored == nil
}
