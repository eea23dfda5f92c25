// Package scan repeats a look at every cached object. That costs no request, but CPU that would grow with the caches.
package scan

import (
	"context"
	"time"

	"github.com/syncer/syncer/pkg/syncer/retry"
)

// usualObjects take some tens of milliseconds to look at.
const usualObjects = 10_000

// Every calls look after each interval until ctx ends. look returns how many objects it saw.
// More than usual make the next wait longer in proportion, up to retry.MaxDelay.
func Every(ctx context.Context, interval time.Duration, look func() (objects int)) {
	for wait := interval; retry.Sleep(ctx, wait); {
		wait = min(interval*time.Duration(max(look(), usualObjects))/usualObjects, retry.MaxDelay)
	}
}
