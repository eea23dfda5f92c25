package framework

import (
	"testing"
	"time"
)

// Patience is how long Eventually waits. It is long because many tests share few cores.
const Patience = 2 * time.Minute

const (
	pollInterval = 250 * time.Millisecond
	// longestPause bounds the pause after a costly check, such as one that runs kubectl, and in a long wait.
	longestPause = 2 * time.Second
)

// Eventually waits until check returns nil. Its last error explains a failure.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	Within(t, Patience, what, check)
}

// Within is Eventually with a deadline of the test's own.
func Within(t testing.TB, limit time.Duration, what string, check func() error) {
	t.Helper()
	for start := time.Now(); ; {
		began := time.Now()
		err := check()
		if err == nil {
			return
		}
		if time.Since(start) > limit {
			t.Fatalf("waited %s until %s: %v", limit, what, err)
		}
		// Checks that ran back to back would take the CPU from what they wait for.
		time.Sleep(min(max(pollInterval, 2*time.Since(began), time.Since(start)/10), longestPause))
	}
}

// Consistently requires check to return nil throughout a period.
func Consistently(t testing.TB, period time.Duration, what string, check func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(pollInterval) {
		over := time.Since(start) >= period
		if err := check(); err != nil {
			t.Fatalf("%s held for only %s of %s: %v", what, time.Since(start).Round(time.Millisecond), period, err)
		}
		if over {
			return
		}
	}
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
