// Package lifecycle decides the fate of a copy, or of a cluster namespace. It is
// the only place that does, and it is pure: no client and no clock.
//
// The zero value of every fact is "unknown", and nothing is deleted because a
// fact is unknown. Package fate gathers the facts and deletes; the plugin's
// trace and doctor explain the same decisions.
package lifecycle

// Facts are everything that a copy's fate depends on.
type Facts struct {
	Kind Kind

	// What kcp says.
	Source    Source
	Placement Placement
	Detach    Detach
	// Released is true when the source is known not to carry our finalizer.
	Released bool

	// What the cluster says.
	Copy     Copy
	Progress Progress

	// What the tenant asks for.
	Keep Keeping
	Edit Edit

	Proof Proof
}

// Kind groups the API kinds that the rules treat alike.
type Kind uint8

// The kinds.
const (
	KindUnknown Kind = iota
	// Namespace is a cluster namespace. It holds copies.
	Namespace
	// Data is a ConfigMap, Secret or ServiceAccount. A new source of the same name takes its copy over.
	Data
	// Claim is like Data, but its copy is never replaced without the tenant's word.
	Claim
	// Workload runs pods, so it must not stay behind when it moves.
	Workload
	// Batch is a Job or CronJob: a Workload that two clusters must not both start.
	Batch
	// OneShotPod is a bare Pod that does not always restart: a Batch that is never started twice.
	// So is a Pod or ReplicaSet that a workload has adopted, which makes its own in its place.
	OneShotPod
	// Other is any other kind.
	Other
)

// Source says whether the source exists.
type Source uint8

// The states of a source.
const (
	// SourceUnknown means that its cache has not loaded.
	SourceUnknown Source = iota
	// Standing means that it exists and is not being deleted.
	Standing
	// Deleting means that it, or its workspace's APIBinding, is being deleted.
	Deleting
	// Missing means that a loaded cache lacks it, which proves nothing.
	Missing
	// Deleted means that it is gone, and that we saw it being deleted.
	Deleted
	// Vanished means that kcp says it does not exist, but nobody saw it being deleted.
	Vanished
	// Unlisted means that kcp no longer lists its workspace's shard, as when the last tenant there has unbound.
	Unlisted
)

// Placement says where the source's namespace should run.
type Placement uint8

// The placements.
const (
	// PlacementUnknown also stands for a decision that is unreadable, forged or older than one we followed.
	PlacementUnknown Placement = iota
	// Hidden means that the tenant does not accept a claim that we need.
	Hidden
	// Here is this target.
	Here
	// Arriving is this target too, while another still reports on the source.
	Arriving
	// Elsewhere is another target, or none.
	Elsewhere
	// NamesakeElsewhere is Elsewhere for a namespace that may be a new one, with only the name of the one that ran here.
	NamesakeElsewhere
	// Evicted means that kcp took it off this target because of a fault, and may take that back.
	Evicted
)

// Detach says whether the operator is giving the target up.
type Detach uint8

// The states of a detach.
const (
	// DetachUnknown also stands for an annotation that cannot be read.
	DetachUnknown Detach = iota
	// Attached means that there is no detach.
	Attached
	// DetachRemove asks for the copies to be deleted.
	DetachRemove
	// DetachOrphan asks for the copies to be left running.
	DetachOrphan
	// DetachPending is either, while kcp does not yet let us release this source.
	DetachPending
)

// Copy says what the cluster has under the source's name.
type Copy uint8

// The states of a copy.
const (
	// CopyUnknown means that a cache has not loaded, or that we cannot tell whose the copy is.
	CopyUnknown Copy = iota
	// Unseen means that the cache has none. It may be a moment old, or somebody took our label off.
	Unseen
	// Absent means that the cluster itself says that there is none.
	Absent
	// Foreign is an object that is no copy of ours.
	Foreign
	// Own was made from this very source.
	Own
	// Unstamped does not record its source: the stock syncer's copy, or a namespace without copies.
	Unstamped
	// Earlier was made from an earlier source of the same name.
	Earlier
	// Terminating is being deleted by the cluster.
	Terminating
	// Occupied is a namespace that holds copies.
	Occupied
	// HoldsClaims is a namespace without copies, but with volume claims such as a StatefulSet leaves.
	HoldsClaims
	// JustEmptied is a namespace whose last copy went less than the clean delay ago.
	JustEmptied
)

// Progress says how far a Batch or OneShotPod has run.
type Progress uint8

// The steps of progress.
const (
	ProgressUnknown Progress = iota
	// NotStarted also stands for every kind that has no end.
	NotStarted
	// Started includes a pod that was evicted.
	Started
	// Finished has succeeded or failed.
	Finished
	// Expired is a Job whose ttlSecondsAfterFinished has passed too.
	Expired
)

// Keeping says whether the copy should outlive its source. A namespace is kept while anything in it is.
type Keeping uint8

// The answers to that.
const (
	KeepUnknown Keeping = iota
	NotKept
	Kept
)

// Edit says what becomes of an edit to the source.
type Edit uint8

// The fates of an edit.
const (
	EditUnknown Edit = iota
	// Ordinary is applied.
	Ordinary
	// Replaceable is applied too, and the tenant allows the copy to be replaced for it.
	Replaceable
	// Paused is held back by the tenant.
	Paused
	// Immutable was refused by the cluster, since it changes an immutable field.
	Immutable
	// Recreate is both Immutable and Replaceable.
	Recreate
)

// Refused returns the fate of this edit once the cluster has refused it.
func (e Edit) Refused() Edit {
	if e == Replaceable {
		return Recreate
	}
	return Immutable
}

// Proof says how well the facts from kcp are established.
type Proof uint8

// The degrees of proof, in rising order.
const (
	// Cached facts may be out of date.
	Cached Proof = iota
	// Confirmed facts come from live reads.
	Confirmed
	// Admitted facts were confirmed again after a grace period, and the deletion guard has room.
	Admitted
)

// Course is where a source is heading, whatever the cluster has.
type Course uint8

// The courses.
const (
	// Undecided leaves things as they are.
	Undecided Course = iota
	// Unseeable is Undecided because the Placement is Hidden.
	Unseeable
	// Staying is placed here.
	Staying
	// Coming is on its way here, and should have a copy too.
	Coming
	// Leaving is placed elsewhere, or its target is being detached.
	Leaving
	// Ending is being deleted.
	Ending
)

// Course sums up what kcp says of a source that exists.
func (f Facts) Course() Course {
	switch {
	case f.Source == Deleting:
		return Ending
	case f.Source != Standing || f.Detach == DetachPending:
		return Undecided
	case f.Detach == DetachRemove || f.Detach == DetachOrphan || f.Placement == Elsewhere || f.Placement == NamesakeElsewhere:
		return Leaving
	case f.Placement == Hidden:
		return Unseeable
	case f.Placement == Here:
		return Staying
	case f.Placement == Arriving && f.Kind != Batch && f.Kind != OneShotPod:
		return Coming
	}
	return Undecided
}

// Wanted reports whether the source should run here.
func (f Facts) Wanted() bool { return f.Course() == Staying || f.Course() == Coming }

func (k Kind) runsPods() bool { return k == Workload || k == Batch || k == OneShotPod }

// none reports whether nothing of ours is there, as far as we have looked.
func (c Copy) none() bool { return c == Unseen || c == Absent || c == Foreign }
