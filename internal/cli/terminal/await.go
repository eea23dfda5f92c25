package terminal

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const pollInterval = 500 * time.Millisecond

// Await polls until check names nothing that is still missing. Each new reason
// is shown once, after a moment, so that short waits stay quiet.
func (c Console) Await(ctx context.Context, timeout time.Duration, check func() (missing string, err error)) error {
	var shown string
	for start := time.Now(); ; {
		missing, err := check()
		if isTemporary(err) && ctx.Err() == nil {
			missing, err = "kcp to answer: "+err.Error(), nil
		}
		if err != nil || missing == "" {
			return err
		}
		if time.Since(start) >= timeout {
			return fmt.Errorf("gave up after %s waiting for %s", timeout, missing)
		}
		if missing != shown && time.Since(start) > 2*pollInterval {
			c.Notef("Waiting for %s", missing)
			shown = missing
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("interrupted while waiting for %s", missing)
		case <-time.After(pollInterval):
		}
	}
}

// isTemporary reports whether an error is the network's or an unwell server's.
func isTemporary(err error) bool {
	var network interface{ Timeout() bool }
	return errors.As(err, &network) || apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err) ||
		apierrors.IsInternalError(err) || apierrors.IsTimeout(err)
}
