package lifecycle

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// facet is one field of Facts, with the number of its values.
type facet struct {
	name   string
	values int
	set    func(*Facts, int)
}

var facets = []facet{
	{"Kind", int(Other) + 1, func(f *Facts, v int) { f.Kind = Kind(v) }},
	{"Source", int(Unlisted) + 1, func(f *Facts, v int) { f.Source = Source(v) }},
	{"Placement", int(Evicted) + 1, func(f *Facts, v int) { f.Placement = Placement(v) }},
	{"Detach", int(DetachPending) + 1, func(f *Facts, v int) { f.Detach = Detach(v) }},
	{"Released", 2, func(f *Facts, v int) { f.Released = v == 1 }},
	{"Copy", int(JustEmptied) + 1, func(f *Facts, v int) { f.Copy = Copy(v) }},
	{"Progress", int(Expired) + 1, func(f *Facts, v int) { f.Progress = Progress(v) }},
	{"Keep", int(Kept) + 1, func(f *Facts, v int) { f.Keep = Keeping(v) }},
	{"Edit", int(Recreate) + 1, func(f *Facts, v int) { f.Edit = Edit(v) }},
	{"Proof", int(Admitted) + 1, func(f *Facts, v int) { f.Proof = Proof(v) }},
}

// walk visits every combination of the facets that are left.
func walk(f *Facts, left []facet, visit func(Facts)) {
	if len(left) == 0 {
		visit(*f)
		return
	}
	for v := range left[0].values {
		left[0].set(f, v)
		walk(f, left[1:], visit)
	}
}

func exists(f Facts) bool { return f.Source == Standing || f.Source == Deleting }

// evidence is the promise "no deletion without evidence", written apart from the rules.
func evidence(f Facts) bool {
	confirmed := f.Proof >= Confirmed
	return f.Source == Deleting && (f.Copy == Own || (f.Copy == Unstamped || f.Copy == HoldsClaims) && confirmed) ||
		f.Source == Deleted && confirmed ||
		f.Detach == DetachRemove && confirmed ||
		f.Placement == Elsewhere && f.Detach == Attached && confirmed ||
		f.Placement == NamesakeElsewhere && f.Source == Standing && f.Copy != Earlier && f.Detach == Attached && confirmed ||
		f.Source >= Vanished && (f.Proof == Admitted || f.Kind == Namespace && f.Copy != HoldsClaims && confirmed) ||
		f.Copy == Earlier && exists(f) && (f.Proof == Admitted || f.Edit >= Immutable && f.Kind == Data && confirmed) ||
		f.Edit == Recreate && f.Wanted() && confirmed
}

// broken returns the promise that a decision breaks, or "".
func broken(f Facts, d Decision) string {
	switch {
	case d.Reason == "":
		return "every decision has a reason"
	case d.Needs == ReadKCP && f.Proof != Cached, d.Needs == ReadCluster && f.Copy != Unseen, d.Needs == AskGuard && f.Proof != Confirmed:
		return "nothing is asked for twice"
	case d.Action == Suspect && d.Needs == Nothing:
		return "a suspicion says what would settle it"
	}
	switch d.Action {
	case Delete:
		return brokenByDelete(f)
	case Release:
		if exists(f) && !f.Released && f.Copy != Absent && f.Copy != Foreign && f.Copy != Earlier && f.Detach != DetachOrphan {
			return "the finalizer goes last"
		}
		fallthrough
	case Keep:
		if f.Source == Standing && !f.Released && (f.Proof == Cached || f.Course() != Leaving) {
			return "a standing source is released only when kcp confirms that it leaves"
		}
	case Apply:
		if !f.Wanted() || f.Copy.none() && f.Progress >= Finished {
			return "only what is placed here runs, and finished work does not run again"
		}
		if f.Kind == OneShotPod && (f.Copy == Unseen || f.Copy == Absent) && f.Progress != NotStarted && f.Edit != Replaceable &&
			f.Edit != Recreate {
			return "a pod that has started is not made again"
		}
	case End:
		evicted, expired := f.Kind == OneShotPod && f.Progress == Started && f.Copy == Absent, f.Kind == Batch && f.Progress == Expired
		if !evicted && !expired || f.Proof == Cached || f.Course() != Staying {
			return "a source is deleted only for a pod that has run and is gone, or a Job whose time to live is over"
		}
	}
	return ""
}

func brokenByDelete(f Facts) string {
	moved := f.Course() == Leaving && f.Kind.runsPods() && f.Copy != Earlier
	switch {
	case !evidence(f):
		return "no deletion without evidence"
	case f.Source == SourceUnknown || f.Keep == KeepUnknown:
		return "nothing is deleted before the caches have loaded"
	case f.Copy != Own && f.Copy != Unstamped && f.Copy != Earlier && f.Copy != JustEmptied && f.Copy != HoldsClaims:
		return "only our own copy is deleted, and a namespace only when it is empty"
	case f.Keep == Kept && !moved && (f.Edit != Recreate || f.Kind == Namespace):
		return "what is kept stays"
	case f.Detach == DetachOrphan && f.Source != Deleting && f.Source != Deleted:
		return "orphaning deletes nothing"
	case f.Kind == Claim && f.Wanted() && f.Edit != Recreate:
		return "a claim that is placed here stays"
	}
	return ""
}

func TestEveryCombinationKeepsThePromises(t *testing.T) {
	seen := map[Action]int{}
	walk(&Facts{}, facets, func(f Facts) {
		d := Decide(f)
		if promise := broken(f, d); promise != "" {
			t.Fatalf("%s, but %+v gives %v", promise, f, d)
		}
		if d.Action != Wait {
			seen[d.Action]++
		}
	})
	if len(seen) != int(End) {
		t.Errorf("some action never occurs: %v", seen)
	}
}

// Put the other way round: whatever an unknown fact turns out to be, a deletion that was decided without it stands.
func TestLosingAFactNeverCausesADeletion(t *testing.T) {
	for i, lost := range facets {
		others := append(append([]facet{}, facets[:i]...), facets[i+1:]...)
		known := &Facts{}
		walk(&Facts{}, others, func(f Facts) {
			action := Decide(f).Action
			for v := 1; v < lost.values && (action == Delete || action == End); v++ {
				*known = f
				if lost.set(known, v); Decide(*known).Action != action {
					t.Fatalf("%+v gives %v, but %v without knowing %s", *known, Decide(*known), action, lost.name)
				}
			}
		})
	}
}

// With every fact known and proven, a copy that should not be here has a way out, and its source a way to be released.
func TestNoCopyIsLeftWithoutARule(t *testing.T) {
	walk(&Facts{Proof: Admitted, Edit: Ordinary, Progress: NotStarted}, append(facets[:6:6], facets[7]), func(f Facts) {
		settled := f.Copy == Absent || f.Copy == Foreign || f.Copy == Own || f.Copy == Unstamped || f.Copy == Earlier || f.Copy == HoldsClaims
		known := f.Kind != KindUnknown && f.Source != SourceUnknown && f.Keep != KeepUnknown && (f.Detach == Attached || f.Detach == DetachRemove)
		unwanted := f.Course() == Ending || f.Course() == Leaving || !exists(f) &&
			(f.Source != Missing || f.Placement == Elsewhere || f.Detach == DetachRemove)
		if d := Decide(f); settled && known && unwanted && d.Action != Delete && d.Action != Keep && d.Action != Release {
			t.Fatalf("%+v gives %v", f, d)
		}
	})
}

func TestDecisions(t *testing.T) {
	base := Facts{
		Kind: Claim, Source: Standing, Placement: Here, Detach: Attached, Copy: Own, Progress: NotStarted, Keep: NotKept, Edit: Ordinary,
		Proof: Confirmed,
	}
	for name, tc := range map[string]struct {
		change func(*Facts)
		action Action
		reason Reason
	}{
		"in order":                   {func(*Facts) {}, Apply, PlacedHere},
		"unreadable placement":       {func(f *Facts) { f.Placement = PlacementUnknown }, Wait, NotPlaced},
		"unreadable detach":          {func(f *Facts) { f.Detach = DetachUnknown }, Apply, PlacedHere},
		"moved":                      {func(f *Facts) { f.Placement = Elsewhere }, Delete, PlacedElsewhere},
		"moved, by the cache":        {func(f *Facts) { f.Placement, f.Proof = Elsewhere, Cached }, Suspect, PlacedElsewhere},
		"kept in a detach":           {func(f *Facts) { f.Detach, f.Keep = DetachRemove, Kept }, Keep, KeptOnPurpose},
		"kept pods do not run twice": {func(f *Facts) { f.Kind, f.Placement, f.Keep = Workload, Elsewhere, Kept }, Delete, PlacedElsewhere},
		"detach before a list":       {func(f *Facts) { f.Detach, f.Source = DetachRemove, SourceUnknown }, Wait, NotLoaded},
		"an old Secret after failover": {
			func(f *Facts) { f.Kind, f.Placement, f.Copy, f.Released = Data, Elsewhere, Earlier, true }, Delete, PlacedElsewhere,
		},
		"a claim is taken over":   {func(f *Facts) { f.Copy = Earlier }, Apply, TakenOver},
		"a Service is not":        {func(f *Facts) { f.Kind, f.Copy = Other, Earlier }, Suspect, SourceReplaced},
		"vanished":                {func(f *Facts) { f.Source = Vanished }, Suspect, SourceVanished},
		"an evicted pod":          {func(f *Facts) { f.Kind, f.Copy, f.Progress = OneShotPod, Absent, Started }, End, PodEvicted},
		"a finished Job":          {func(f *Facts) { f.Kind, f.Copy, f.Progress = Batch, Absent, Finished }, Wait, AlreadyFinished},
		"a Job in a handover":     {func(f *Facts) { f.Kind, f.Copy, f.Placement = Batch, Absent, Arriving }, Wait, AwaitingHandover},
		"a namespace with copies": {func(f *Facts) { f.Kind, f.Source, f.Copy = Namespace, Deleting, Occupied }, Wait, NotEmpty},
	} {
		f := base
		tc.change(&f)
		if got := Decide(f); got.Action != tc.action || got.Reason != tc.reason {
			t.Errorf("%s: %v, want %v because %s", name, got, tc.action, tc.reason)
		}
	}
}

func TestAnnotationsAreReadByTheirValue(t *testing.T) {
	for value, want := range map[string]string{
		"": "attached, kept", "false": "attached", " No\r\n": "attached", "0": "attached",
		"true": "unknown, kept", "ture": "unknown, kept", " Remove ": "remove, kept", "ORPHAN": "orphan, kept",
	} {
		annotations := map[string]string{workload.AnnotationDetach: value, workload.AnnotationKeep: value}
		got := fmt.Sprint([]string{"unknown", "attached", "remove", "orphan"}[ReadDetach(annotations)],
			map[Keeping]string{Kept: ", kept"}[ReadKeep(annotations)])
		if got != want {
			t.Errorf("%q is read as %s, want %s", value, got, want)
		}
	}
	if ReadDetach(nil) != Attached || ReadKeep(nil) != NotKept {
		t.Error("no annotation is not a no")
	}
}

func TestDocsGiveEveryReasonToDelete(t *testing.T) {
	page, err := os.ReadFile("../../docs/reliability.md")
	if err != nil {
		t.Fatal(err)
	}
	reasons := map[Reason]bool{}
	walk(&Facts{Proof: Admitted}, facets[:len(facets)-1], func(f Facts) {
		if d := Decide(f); d.Action == Delete || d.Action == End {
			reasons[d.Reason] = true
		}
	})
	for reason := range reasons {
		if !strings.Contains(string(page), string(reason)) {
			t.Errorf("docs/reliability.md does not say %q", reason)
		}
	}
}
