package generation

import (
	"errors"
	"fmt"

	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// ErrPresent means that kcp has a source which the cache lacks. The cache is listed again.
var ErrPresent = fmt.Errorf("the source exists: %w", upstream.ErrStale)

// State puts a source's facts into one word, for controllers that delete no copy.
func State(f lifecycle.Facts) upstream.State {
	switch f.Course() {
	case lifecycle.Staying:
		return upstream.Active
	case lifecycle.Coming:
		return upstream.Arriving
	case lifecycle.Ending:
		return upstream.Deleting
	case lifecycle.Leaving:
		return upstream.Removed
	case lifecycle.Unseeable:
		return upstream.Blind
	case lifecycle.Undecided:
	}
	if f.Placement == lifecycle.Evicted {
		return upstream.Removed
	}
	return upstream.Idle
}

// ConfirmedState puts the answer of Confirm into one word.
func ConfirmedState(_ upstream.Source, f lifecycle.Facts, err error) (upstream.State, error) {
	switch {
	case err != nil:
		return upstream.Idle, err
	case f.Course() == lifecycle.Undecided && f.Placement == lifecycle.Evicted:
		return upstream.Held, nil
	case f.Course() == lifecycle.Leaving && f.Detach == lifecycle.DetachOrphan:
		return upstream.Orphaned, nil
	}
	return State(f), nil
}

// Evidence puts the answer of Search into one word.
func Evidence(f lifecycle.Facts, err error) (upstream.Evidence, error) {
	switch {
	case errors.Is(err, ErrPresent):
		return upstream.Present, nil
	case err != nil:
		return upstream.Unknown, err
	case f.Source == lifecycle.Deleted || f.Detach == lifecycle.DetachRemove || f.Placement == lifecycle.Elsewhere:
		return upstream.Deleted, nil
	case f.Source == lifecycle.Vanished:
		return upstream.Vanished, nil
	}
	return upstream.Unknown, nil
}
