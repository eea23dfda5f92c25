package lifecycle

// Decide returns a copy's fate. The table in docs/reliability.md follows this file.
func Decide(f Facts) Decision {
	switch {
	case f.Kind == KindUnknown || f.Source == SourceUnknown || f.Copy == CopyUnknown:
		return wait(NotLoaded)
	case f.Source != Standing && f.Source != Deleting:
		return withoutSource(f)
	case f.Course() == Leaving:
		return leaving(f)
	case f.Copy == Earlier && (f.Course() == Ending || !f.inherits()):
		return replaced(f)
	case f.Course() == Ending:
		return ending(f)
	case f.Wanted():
		return running(f)
	}
	return wait(f.whyUndecided())
}

// ending is for a source that is being deleted. That cannot be taken back, so the cache is proof enough.
func ending(f Facts) Decision {
	switch {
	case f.Copy.none():
		return release(f)
	case f.Keep == Kept:
		return keep
	case f.Copy == Own:
		return remove(f, SourceDeleted, Cached)
	}
	// Without a stamp, the copy could be that of a newer source which our cache has yet to show.
	return remove(f, SourceDeleted, Confirmed)
}

// leaving is for a source that stays in kcp but not on this cluster. That can
// be taken back, or forged, so even our finalizer stays until kcp confirms it.
func leaving(f Facts) Decision {
	why := PlacedElsewhere
	if f.Detach == DetachRemove {
		why = Detached
	}
	// Its own pods are not kept, since they would run twice.
	kept := f.Keep == Kept && (!f.Kind.runsPods() || f.Copy == Earlier)
	switch {
	case f.Copy.none() && f.Released:
		return release(f)
	case f.Detach == DetachUnknown:
		return wait(DetachUnreadable)
	case f.Detach == Attached && f.Placement == NamesakeElsewhere && f.Copy == Earlier && !kept:
		return replaced(f) // The decision is not about this copy's namespace, which kcp may have lost.
	case f.Detach != DetachOrphan && !f.Copy.none() && !kept:
		return remove(f, why, Confirmed)
	case f.Proof < Confirmed && !f.Released:
		return Decision{Suspect, why, ReadKCP}
	case f.Detach == DetachOrphan:
		return Decision{Action: Release, Reason: Orphaned}
	case f.Copy.none():
		return release(f)
	}
	return keep
}

// withoutSource is for a copy whose source is in no cache. That alone is never evidence.
func withoutSource(f Facts) Decision {
	switch {
	case f.Copy.none():
		return Decision{Action: Release, Reason: NoCopy}
	case f.Keep == Kept:
		return keep
	case f.Source == Deleted:
		return remove(f, SourceDeleted, Confirmed)
	case f.Detach == DetachRemove:
		return remove(f, Detached, Confirmed)
	case f.Detach != Attached:
		return wait(f.whyDetachHolds())
	case f.Placement == Elsewhere:
		return remove(f, PlacedElsewhere, Confirmed)
	case (f.Source == Vanished || f.Source == Unlisted) && f.Kind == Namespace && f.Copy != HoldsClaims:
		return remove(f, SourceVanished, Confirmed) // Each copy in it has passed the guard, and it has no data of its own.
	case f.Source == Vanished:
		return remove(f, SourceVanished, Admitted)
	case f.Source == Unlisted:
		return remove(f, ShardUnlisted, Admitted) // The guard admits these only on the operator's word.
	case f.Proof < Confirmed:
		return remove(f, SourceMissing, Confirmed)
	}
	return wait(NoEvidence)
}

// replaced is for the copy of an earlier source, which this one does not take over.
func replaced(f Facts) Decision {
	switch {
	case f.Course() == Ending && !f.Released:
		return Decision{Action: Release, Reason: NoCopy}
	case f.Keep == Kept:
		return keep
	case f.Detach == DetachRemove:
		return remove(f, Detached, Confirmed)
	case f.Detach != Attached:
		return wait(f.whyDetachHolds())
	}
	return remove(f, SourceReplaced, Admitted)
}

// running is for a source that should have a copy here.
func running(f Facts) Decision {
	switch {
	case f.Progress == Expired && f.Kind == Batch && f.Detach == Attached && f.Edit != EditUnknown && f.Edit != Paused:
		return expired(f)
	case f.Copy.none():
		return starting(f)
	case f.Edit == Paused:
		return wait(EditsPaused)
	case f.Copy == Terminating:
		return wait(CopyTerminating)
	case f.Edit == Immutable || f.Edit == Recreate:
		return refused(f)
	case f.Copy == Earlier && f.Proof < Confirmed:
		return Decision{Wait, SourceUnconfirmed, ReadKCP}
	case f.Copy == Earlier:
		return Decision{Action: Apply, Reason: TakenOver}
	}
	return Decision{Action: Apply, Reason: PlacedHere}
}

// expired deletes a Job as Kubernetes does, once kcp confirms that its tenant has not given it more time.
func expired(f Facts) Decision {
	if f.Proof < Confirmed {
		return Decision{Suspect, TimeToLiveOver, ReadKCP}
	}
	return Decision{Action: End, Reason: TimeToLiveOver}
}

// starting makes a missing copy, also for a paused source, but runs no work twice.
func starting(f Facts) Decision {
	switch {
	case f.Progress >= Finished:
		return wait(AlreadyFinished)
	case f.Progress == ProgressUnknown && (f.Kind == Batch || f.Kind == OneShotPod):
		return wait(NotLoaded)
	case f.Kind != OneShotPod || f.Progress == NotStarted || f.Copy == Foreign || f.Edit == Replaceable || f.Edit == Recreate:
		return Decision{Action: Apply, Reason: PlacedHere}
	case f.Edit == EditUnknown:
		return wait(NotLoaded)
	case f.Copy == Unseen:
		return Decision{Wait, CopyUnconfirmed, ReadCluster}
	case f.Detach != Attached:
		return wait(DetachUnreadable)
	case f.Proof < Confirmed:
		return Decision{Suspect, PodEvicted, ReadKCP}
	}
	return Decision{Action: End, Reason: PodEvicted}
}

// refused is for a change to an immutable field.
func refused(f Facts) Decision {
	leftover := f.Copy == Earlier && f.Kind == Data && f.Keep == NotKept
	switch {
	case f.Progress >= Finished:
		return wait(AlreadyFinished)
	case f.Edit != Recreate && !leftover || f.Progress == ProgressUnknown || f.Kind == Namespace:
		return wait(ChangeRefused)
	case f.Detach != Attached:
		return wait(DetachUnreadable)
	}
	return remove(f, Recreated, Confirmed)
}

// remove is the one way to a Delete.
func remove(f Facts, why Reason, needed Proof) Decision {
	switch {
	case f.Keep == KeepUnknown:
		return wait(NotLoaded)
	case f.Copy == Terminating:
		return wait(CopyTerminating)
	case f.Copy == Occupied:
		return wait(NotEmpty)
	case f.Copy == JustEmptied && f.Detach != DetachRemove:
		return wait(CleanDelay)
	case f.Proof >= needed:
		return Decision{Action: Delete, Reason: why}
	case f.Proof == Cached:
		return Decision{Suspect, why, ReadKCP}
	}
	return Decision{Suspect, why, AskGuard}
}

// release takes the finalizer off last: only the cluster itself can say that the copy is gone.
func release(f Facts) Decision {
	if f.Copy == Unseen && !f.Released {
		return Decision{Wait, CopyUnconfirmed, ReadCluster}
	}
	return Decision{Action: Release, Reason: NoCopy}
}

var keep = Decision{Action: Keep, Reason: KeptOnPurpose}

func wait(why Reason) Decision { return Decision{Action: Wait, Reason: why} }

// inherits reports whether a source may take over an Earlier copy. Other
// copies must go first, or their status would pass to an object that never earned it.
func (f Facts) inherits() bool { return f.Kind == Data || f.Kind == Claim || f.Keep == Kept }

func (f Facts) whyUndecided() Reason {
	switch {
	case f.Detach == DetachPending:
		return AwaitingEviction
	case f.Placement == Evicted:
		return EvictedByFault
	case f.Placement == Hidden:
		return ClaimNotAccepted
	case f.Placement == Arriving:
		return AwaitingHandover
	}
	return NotPlaced
}

func (f Facts) whyDetachHolds() Reason {
	switch f.Detach {
	case DetachUnknown:
		return DetachUnreadable
	case DetachOrphan:
		return Orphaned
	}
	return AwaitingEviction
}
