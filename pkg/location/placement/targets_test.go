package placement

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

func TestCordonIsSeenAtOnceAndAHeartbeatAtTheTick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for generation, want := range map[int64]time.Duration{1: tick, 2: 0} {
			all, before, after := &targets{edited: make(chan struct{}, 1)}, &kube.Object{}, &kube.Object{}
			before.Generation, after.Generation = 1, generation
			all.noteEdit(watch.Change{Old: before, New: after})
			if began := time.Now(); !all.awaitTurn(t.Context()) || time.Since(began) != want {
				t.Errorf("generation 1 to %d was seen after %s, want %s", generation, time.Since(began), want)
			}
		}
	})
}
