package lifecycle

// MirrorFacts are everything that the fate of a mirrored object depends on, once its mirror is being deleted.
// kcp deletes mirrors for reasons of its own, so that alone is no evidence of a tenant's wish.
type MirrorFacts struct {
	// Held is true when the mirror still has our finalizer. We take that off before we delete one ourselves.
	Held bool
	// Same is true when the mirror shows this very object, and has no owner but the one that we gave it.
	Same bool
	// Surroundings are the mirror's owner, its namespace and its workspace's bindings.
	Surroundings Surroundings
	Keep         Keeping
}

// Surroundings says whether something else took a mirror along.
type Surroundings uint8

// The answers to that.
const (
	SurroundingsUnknown Surroundings = iota
	// Intact comes from live reads, made after the mirror's deletion was seen.
	Intact
	// Going means that one of them is gone or being deleted.
	Going
)

// DecideMirrored returns the fate of the real object. Release leaves it alone, and its mirror then comes back.
func DecideMirrored(f MirrorFacts) Decision {
	switch {
	case !f.Held || !f.Same || f.Surroundings == Going:
		return Decision{Action: Release, Reason: MirrorLost}
	case f.Keep == KeepUnknown:
		return wait(NotLoaded)
	case f.Keep == Kept:
		return Decision{Action: Release, Reason: KeptOnPurpose}
	case f.Surroundings == SurroundingsUnknown:
		return Decision{Suspect, MirrorDeleted, ReadKCP}
	}
	return Decision{Action: Delete, Reason: MirrorDeleted}
}
