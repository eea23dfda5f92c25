package admission

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestGateFollowsPriorityAndLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var idle atomic.Bool
		gate := Start(t.Context(), Config{Least: 2, Most: 4, Idle: idle.Load})
		var mu sync.Mutex
		var started []int
		end := make(chan struct{})
		defer close(end)
		for priority := range 5 {
			go func() {
				defer gate.Enter(priority)()
				mu.Lock()
				started = append(started, priority)
				mu.Unlock()
				<-end
			}()
		}
		require := func(after time.Duration, when string, want ...int) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			mu.Lock()
			defer mu.Unlock()
			if slices.Sort(started); !slices.Equal(started, want) {
				t.Errorf("%s, %v have started, want %v", when, started, want)
			}
		}
		require(time.Minute, "on a busy machine", 3, 4)
		idle.Store(true)
		require(interval, "once it is idle", 2, 3, 4)
		require(time.Minute, "at the limit", 1, 2, 3, 4)
		end <- struct{}{}
		require(interval, "after one has ended", 0, 1, 2, 3, 4)
	})
}

func TestCrowdedGateStartsOneTestAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var crowded atomic.Bool
		var started atomic.Int32
		crowded.Store(true)
		gate := Start(t.Context(), Config{Least: 2, Most: 4, Idle: func() bool { return true }, Crowded: crowded.Load})
		end := make(chan struct{})
		defer close(end)
		for range 5 {
			go func() {
				defer gate.Enter(0)()
				started.Add(1)
				<-end
			}()
		}
		require := func(when string, want int32) {
			t.Helper()
			time.Sleep(time.Minute)
			if synctest.Wait(); started.Load() != want {
				t.Errorf("%s, %d have started, want %d", when, started.Load(), want)
			}
		}
		require("while memory is short", 1)
		end <- struct{}{}
		require("after that one has ended", 2)
		crowded.Store(false)
		require("once there is memory", 5)
	})
}
