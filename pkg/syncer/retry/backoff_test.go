package retry

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/syncer/syncer/internal/kube"
)

func TestPacerFoldsAStreakAndForgivesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pacer, key := Pacer{Backoff: Backoff{First: 100 * time.Millisecond, Max: time.Second}, Free: 3}, kube.Key{Name: "flapping"}
		writes := 0
		for range 6000 {
			if pacer.Take(key) == 0 {
				writes++
			}
			time.Sleep(10 * time.Millisecond)
		}
		if writes < 60 || writes > 86 {
			t.Errorf("a minute of changes took %d writes, want about one a second", writes)
		}
		time.Sleep(3 * time.Second)
		if wait := pacer.Take(key) + pacer.Take(key) + pacer.Take(key); wait != 0 {
			t.Errorf("after a rest it waits %s", wait)
		}
	})
}

func TestHoldDelaysOneKeyAndNeverShortensAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pacer, key := Pacer{Backoff: Backoff{First: time.Second, Max: time.Second}, Free: 3}, kube.Key{Name: "new"}
		pacer.Hold(key, time.Second)
		pacer.Hold(key, time.Millisecond)
		if held, other := pacer.Take(key), pacer.Take(kube.Key{Name: "other"}); held != time.Second || other != 0 {
			t.Errorf("the held key waits %s, and another %s", held, other)
		}
		time.Sleep(time.Second)
		if wait := pacer.Take(key); wait != 0 {
			t.Errorf("after the hold it waits %s", wait)
		}
	})
}
