package lifecycle

// Decision is what to do with one copy, and why.
type Decision struct {
	Action Action
	Reason Reason
	// Needs is what to find out before deciding again.
	Needs Need
}

// Action is what a controller does with a decision.
type Action uint8

// The actions.
const (
	// Wait changes nothing.
	Wait Action = iota
	// Apply makes the copy match its source.
	Apply
	// Keep marks the copy as kept, and releases the source.
	Keep
	// Suspect changes nothing until there is more proof that the copy should go.
	Suspect
	// Delete deletes the copy.
	Delete
	// Release takes our finalizer off the source, and touches no copy.
	Release
	// End deletes the source of an evicted pod or an expired Job, as Kubernetes would.
	End
)

func (a Action) String() string {
	return [...]string{"Wait", "Apply", "Keep", "Suspect", "Delete", "Release", "End"}[a]
}

// Need is a fact that a decision lacks.
type Need uint8

// The needs.
const (
	Nothing Need = iota
	// ReadKCP raises the Proof to Confirmed.
	ReadKCP
	// ReadCluster settles a Copy that is Unseen.
	ReadCluster
	// AskGuard raises the Proof to Admitted.
	AskGuard
)

// Reason says why, in words for tenants and operators.
type Reason string

// Reasons to apply.
const (
	PlacedHere Reason = "its namespace is placed here"
	TakenOver  Reason = "it takes over the copy of an earlier object of its name"
)

// Reasons to delete, or to suspect.
const (
	SourceDeleted   Reason = "its source is deleted"
	PlacedElsewhere Reason = "its namespace is no longer placed here"
	Detached        Reason = "its cluster is being detached"
	SourceMissing   Reason = "its source is missing"
	SourceVanished  Reason = "its source has vanished without being deleted"
	ShardUnlisted   Reason = "kcp no longer lists the shard of its workspace"
	SourceReplaced  Reason = "its source was replaced by another of the same name"
	Recreated       Reason = "an immutable field has changed"
	MirrorDeleted   Reason = "its tenant has deleted its mirror"
	TimeToLiveOver  Reason = "it has finished, and its ttlSecondsAfterFinished has passed"
	PodEvicted      Reason = "its pod has run, and is gone from the cluster"
)

// Reasons to keep or release.
const (
	KeptOnPurpose Reason = "it is marked to be kept"
	Orphaned      Reason = "its cluster is being detached, with the copies left running"
	MirrorLost    Reason = "its mirror went without its tenant asking for that"
	NoCopy        Reason = "it has no copy here"
)

// Reasons to wait.
const (
	NotLoaded         Reason = "a cache has not loaded"
	NotPlaced         Reason = "its namespace has no placement that can be believed"
	ClaimNotAccepted  Reason = "its workspace does not accept a claim that the syncer needs"
	AwaitingHandover  Reason = "it must not start here before it has left its last cluster"
	AwaitingEviction  Reason = "kcp has yet to take it off the cluster that is being detached"
	EvictedByFault    Reason = "kcp took it off this cluster because of a fault, and may take that back"
	DetachUnreadable  Reason = "it is not known whether its cluster is being detached"
	NoEvidence        Reason = "kcp cannot tell whether its source exists"
	CopyUnconfirmed   Reason = "the cluster has yet to confirm that it has no copy"
	SourceUnconfirmed Reason = "kcp has yet to confirm that this source is the current one"
	CopyTerminating   Reason = "the cluster is still deleting its copy"
	NotEmpty          Reason = "its namespace still holds copies"
	CleanDelay        Reason = "its namespace has only just become empty"
	EditsPaused       Reason = "it is paused"
	AlreadyFinished   Reason = "it has finished, and does not run again"
	ChangeRefused     Reason = "an immutable field has changed, and its copy may not be replaced"
)
