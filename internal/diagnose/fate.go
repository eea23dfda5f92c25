package diagnose

import (
	"slices"
	"strings"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// The syncer's rules are not written again here. This file gathers their facts from
// what kcp shows, and puts the decision of package lifecycle into words.

// factsOf returns what a source itself tells of its copy on one target. The cluster is out of sight,
// so the copy is taken to exist while the target's finalizer, or a kind that takes none, allows that.
func (r Run) factsOf(o *Object, key string) lifecycle.Facts {
	f := lifecycle.Facts{
		Kind: o.kind, Progress: o.progress, Source: lifecycle.Standing, Detach: lifecycle.Attached, Copy: lifecycle.Own,
		Keep: lifecycle.ReadKeep(o.Annotations), Edit: lifecycle.ReadEdit(o.metadata()), Proof: lifecycle.Confirmed,
		Released: !slices.Contains(o.metadata().Holders(), key),
	}
	if o.DeletionTimestamp != nil {
		f.Source = lifecycle.Deleting
	}
	switch reason, message := o.syncError(); {
	case f.Released && (o.kind != lifecycle.Data || r.Can.SyncerWorkspaces):
		f.Copy = lifecycle.Absent
	case reason == "Terminating":
		f.Copy = lifecycle.Terminating
	case f.Edit == lifecycle.Ordinary && strings.Contains(message, workload.AnnotationRecreate):
		f.Edit = lifecycle.Immutable
	}
	return f
}

// facts adds what the workspace tells. Most tenants may not read the target, and then see no detach.
func (t *Trace) facts(key string) lifecycle.Facts {
	f := t.factsOf(t.Object.Value, key)
	f.Placement = t.placementOn(key)
	if target := t.target(key); target != nil {
		f.Detach = lifecycle.ReadDetach(target.Annotations)
	}
	for _, b := range t.Bindings.Value {
		if b.DeletionTimestamp != nil && (!t.Can.SyncerWorkspaces || slices.Contains(b.Resources, t.Resource.String())) {
			f.Source = lifecycle.Deleting
		}
		if !b.claim(kube.Namespaces.String()).Usable() || !b.claim(t.Resource.String()).Usable() {
			f.Placement = lifecycle.Hidden
		}
	}
	return f
}

// placementOn cannot check a placement's signature, which needs the target's UID.
func (t *Trace) placementOn(key string) lifecycle.Placement {
	home := t.Home.Value
	if home == nil {
		return lifecycle.PlacementUnknown
	}
	if slices.Contains(t.keysOf(home), key) {
		return lifecycle.Here
	}
	if t.Can.PlacesNamespaces {
		return t.placementByLabels()
	}
	switch placement, location := placementOf(home, t.binding().LocationCluster); {
	case placement.Next != nil && (workload.Identity{Cluster: location, Name: placement.Next.Name}).Key() == key:
		return lifecycle.Arriving
	case placement.Target != nil:
		return lifecycle.Elsewhere
	}
	// Only the signature could tell a decision for no target from a mistyped annotation.
	return lifecycle.PlacementUnknown
}

// placementByLabels is for a target on which kcp's own labels do not keep the namespace. Without another
// target, a tenant cannot tell a drain from a fault.
func (t *Trace) placementByLabels() lifecycle.Placement {
	if staying, _ := labelledTargets(t.Home.Value); len(staying) > 0 {
		return lifecycle.Elsewhere
	}
	return lifecycle.PlacementUnknown
}

// checkFate says what each target that should have the object, or still holds it, does with its copy.
func (t *Trace) checkFate() (findings []Finding) {
	// A mirror has no copy, and a namespace's fate depends on what the cluster has in it.
	if _, mirror := t.Object.Value.mirror(); mirror || t.Resource == kube.Namespaces {
		return nil
	}
	keys := slices.Concat(t.keys(), t.holders())
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		fate, decision := topic{check: "fate"}, lifecycle.Decide(t.facts(key))
		switch {
		case t.Home.Err != nil && t.Object.Value.DeletionTimestamp == nil:
			return []Finding{fate.is(Skipped, "not checked: it depends on the namespace's placement")}
		case decision.Action == lifecycle.Apply:
			findings = append(findings, fate.is(OK, "%s %s", t.describeTargets([]string{key}, t.Home.Value), describeDecision(decision)))
		default:
			// If somebody must act, the check that shows the cause says so.
			findings = append(findings, fate.is(Warning, "%s %s", t.describeTargets([]string{key}, t.Home.Value), describeDecision(decision)))
		}
	}
	return findings
}

// checkAnnotations asks the rules what the tenant's annotations would do to a copy that runs.
func (t *Trace) checkAnnotations() (findings []Finding) {
	if t.Resource == kube.Namespaces {
		return nil // They mean nothing there.
	}
	o := t.Object.Value
	running := t.factsOf(o, "")
	running.Source, running.Placement, running.Copy, running.Released = lifecycle.Standing, lifecycle.Here, lifecycle.Own, false
	deleted := running
	deleted.Source = lifecycle.Deleting
	warn := func(check, effect, annotation string) {
		findings = append(findings, topic{check: check}.is(Warning, "%s, because of the annotation %s", effect, annotation).
			advise("To end that:", t.kubectl(o.args("annotate", annotation+"-")...)))
	}
	if lifecycle.Decide(running).Reason == lifecycle.EditsPaused {
		warn("paused", "edits do not reach its copy", workload.AnnotationPaused)
	}
	if lifecycle.Decide(deleted).Action == lifecycle.Keep {
		warn("kept", "its copy keeps running when it is deleted", workload.AnnotationKeep)
	}
	return findings
}

var actions = map[lifecycle.Action]string{
	lifecycle.Wait:    "changes nothing",
	lifecycle.Apply:   "keeps its copy up to date",
	lifecycle.Keep:    "leaves its copy running",
	lifecycle.Suspect: "deletes its copy, if the deletion guard allows",
	lifecycle.Delete:  "deletes its copy",
	lifecycle.Release: "lets go of it",
	lifecycle.End:     "deletes it",
}

// describeDecision completes a sentence that begins with the target.
func describeDecision(d lifecycle.Decision) string {
	return actions[d.Action] + ", because " + string(d.Reason)
}
