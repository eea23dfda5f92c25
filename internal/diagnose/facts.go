package diagnose

import (
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/syncer/syncer/internal/cli/capability"
)

// Fact is what a request returned, or why nothing is known. A missing object is a nil Value, not an error.
type Fact[T any] struct {
	Value T
	Err   error
}

// Read makes a Fact of a call's results.
func Read[T any](value T, err error) Fact[T] { return Fact[T]{Value: value, Err: err} }

// Run describes one run of a command, and the kcp that it asked.
type Run struct {
	Shell
	// Server is kcp's address, and Path the workspace's.
	Server, Path string
	// Can is what that kcp does by itself.
	Can     capability.Set
	Version Fact[string]
	// Gateway is the address of the one that kubectl goes through, if any, and why it does not answer.
	Gateway Fact[string]
	Now     time.Time
	// StuckAfter is how long something may be under way before it counts as failed.
	StuckAfter time.Duration
}

// CheckServer names the generation, which discovery has told. The version only adds to that.
func (r Run) CheckServer() Finding {
	generation := r.Can.String()
	if r.Version.Err == nil && r.Version.Value != "" {
		generation += " (" + r.Version.Value + ")"
	}
	return topic{check: "server"}.is(OK, "%s", generation)
}

func (r Run) age(since time.Time) string { return duration.HumanDuration(max(r.Now.Sub(since), 0)) }

// waitingOrStuck is the status of something that has been under way since then.
func (r Run) waitingOrStuck(since time.Time) Status {
	if r.Now.Sub(since) < r.StuckAfter {
		return Waiting
	}
	return Failed
}
