package scan

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestMoreObjectsAreLookedAtLessOften(t *testing.T) {
	for objects, want := range map[int]int{0: 30, 10_000: 30, 15_000: 20, 100_000: 3, 10_000_000: 2} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 61*time.Second)
			defer cancel()
			looks := 0
			Every(ctx, 2*time.Second, func() int {
				looks++
				return objects
			})
			if looks != want {
				t.Errorf("%d objects were looked at %d times in a minute, not %d", objects, looks, want)
			}
		})
	}
}
