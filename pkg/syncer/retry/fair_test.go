package retry

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/syncer/syncer/internal/kube"
)

func fill(q *Queue, cluster string, count int, priority Priority) {
	for i := range count {
		q.Add(kube.Key{Cluster: cluster, Name: fmt.Sprint(i)}, priority)
	}
}

func drain(q *Queue) (keys []kube.Key) {
	for q.order.depth() > 0 {
		key, _ := q.order.take()
		q.order.finish(key, false)
		keys = append(keys, key)
	}
	return keys
}

func position(keys []kube.Key, cluster string) int {
	return slices.IndexFunc(keys, func(key kube.Key) bool { return key.Cluster == cluster })
}

func TestWorkspacesTakeTurns(t *testing.T) {
	q := NewQueue("test")
	fill(q, "busy", 1000, Fresh)
	fill(q, "quiet", 1, Fresh)
	if at := position(drain(q), "quiet"); at != 1 {
		t.Errorf("the quiet workspace came at %d", at)
	}
}

func TestFreshEditOvertakesItsOwnBacklog(t *testing.T) {
	q := NewQueue("test")
	fill(q, "busy", 1000, Backlog)
	edited := kube.Key{Cluster: "busy", Name: "999"}
	q.Add(edited, Fresh)
	if keys := drain(q); keys[0] != edited || len(keys) != 1000 {
		t.Errorf("of %d keys the first is %v", len(keys), keys[0])
	}
}

func TestFreshWorkCannotStarveTheBacklog(t *testing.T) {
	q := NewQueue("test")
	fill(q, "old", 1, Backlog)
	fill(q, "busy", 1000, Fresh)
	if at := position(drain(q), "old"); at >= backlogShare {
		t.Errorf("the backlog came at %d", at)
	}
}

func TestEveryAddedKeyComesOutOnce(t *testing.T) {
	random, q, waiting := rand.New(rand.NewPCG(1, 2)), NewQueue("test"), map[kube.Key]bool{}
	for range 20_000 {
		if random.IntN(2) == 0 {
			key := kube.Key{Cluster: fmt.Sprint(random.IntN(4)), Name: fmt.Sprint(random.IntN(8))}
			q.Add(key, Priority(random.IntN(2)))
			waiting[key] = true
		} else if len(waiting) > 0 {
			key, _ := q.order.take()
			q.order.finish(key, false)
			if !waiting[key] {
				t.Fatalf("%v came out again", key)
			}
			delete(waiting, key)
		}
		if q.order.depth() != len(waiting) {
			t.Fatalf("%d keys are queued, want %d", q.order.depth(), len(waiting))
		}
	}
}

func TestAgeCountsAKeyUntilItsWorkEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue("test")
		fill(q, "early", 1, Backlog)
		time.Sleep(time.Minute)
		fill(q, "late", 1, Backlog)
		time.Sleep(time.Second)
		key, _ := q.order.take()
		if age := q.order.age(); age != time.Minute+time.Second {
			t.Errorf("with the first key in a worker's hands the age is %s", age)
		}
		if q.order.finish(key, false); q.order.age() != time.Second {
			t.Errorf("with only the second key left the age is %s", q.order.age())
		}
	})
}

func TestSlowWorkspacesLeaveOthersAWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers = 4
		q, ctx := NewQueue("test"), t.Context()
		var slow, served atomic.Int32
		go q.Run(ctx, workers, func(ctx context.Context, key kube.Key) error {
			if key.Cluster == "quiet" {
				served.Add(1)
				return nil
			}
			slow.Add(1)
			<-ctx.Done()
			return nil
		})
		for i := range workers - 1 {
			fill(q, fmt.Sprint("slow-", i), 100, Fresh)
			synctest.Wait()
		}
		fill(q, "quiet", 50, Backlog)
		if synctest.Wait(); served.Load() != 50 || slow.Load() != 2*workers-2 {
			t.Errorf("%d keys of the quiet workspace were served, beside %d slow ones", served.Load(), slow.Load())
		}
	})
}

func TestKeyThatIsAddedDuringItsWorkComesAgainAfterIt(t *testing.T) {
	q := NewQueue("test")
	fill(q, "one", 1, Backlog)
	key, _ := q.order.take()
	if q.Add(key, Fresh); q.order.depth() != 0 {
		t.Error("a second worker could take it")
	}
	if q.order.finish(key, false); len(drain(q)) != 1 {
		t.Error("it did not come again")
	}
}

func TestAnEditDoesNotWaitForTheBacklogsWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers = 4
		q := NewQueue("test")
		var backlog, edits atomic.Int32
		go q.Run(t.Context(), workers, func(ctx context.Context, key kube.Key) error {
			if key.Cluster == "editor" {
				edits.Add(1)
				return nil
			}
			backlog.Add(1)
			<-ctx.Done()
			return nil
		})
		for i := range 2 * workers {
			fill(q, fmt.Sprint("old-", i), 10, Backlog)
		}
		synctest.Wait()
		started := backlog.Load()
		fill(q, "editor", 20, Fresh)
		if synctest.Wait(); edits.Load() != 20 || backlog.Load() != started {
			t.Errorf("%d edits were served, and %d more of the backlog began", edits.Load(), backlog.Load()-started)
		}
	})
}

func TestAnEditThatWaitsStaysAheadOfTheBacklog(t *testing.T) {
	for outcome, ahead := range map[error]bool{Later(time.Hour): true, ErrAwaitsEvent: true, nil: false} {
		q, edited := NewQueue("test"), kube.Key{Cluster: "busy", Name: "999"}
		q.Add(edited, Fresh)
		q.processNext(t.Context(), func(context.Context, kube.Key) error { return outcome })
		fill(q, "busy", 1000, Backlog)
		if first := drain(q)[0]; first == edited != ahead || len(q.order.resting) > 0 {
			t.Errorf("after %v the first key is %v, and %d rest", outcome, first, len(q.order.resting))
		}
	}
}

func TestAKeyThatGoesOnWaitingJoinsTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, stuck := NewQueue("test"), kube.Key{Cluster: "busy", Name: "999"}
		q.Add(stuck, Fresh)
		for range 1 + freshTime/time.Second {
			q.processNext(t.Context(), func(context.Context, kube.Key) error { return ErrAwaitsEvent })
			time.Sleep(time.Second)
			q.Add(stuck, Backlog)
		}
		if priority := q.order.queued[stuck.Hash()].priority; priority != Backlog {
			t.Errorf("its priority is %d", priority)
		}
	})
}

func TestTheBacklogKeepsItsTurnsBesideManyEditorsAndAKeyThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue("test")
		var edits, backlog atomic.Int32
		for i := range 40 {
			fill(q, fmt.Sprint("editor-", i), 100, Fresh)
			fill(q, fmt.Sprint("old-", i), 100, Backlog)
		}
		go q.Run(t.Context(), 16, func(ctx context.Context, key kube.Key) error {
			if strings.HasPrefix(key.Cluster, "editor") {
				edits.Add(1)
			} else if backlog.Add(1) == 1 {
				<-ctx.Done()
			}
			Sleep(ctx, time.Second)
			return nil
		})
		if time.Sleep(time.Minute); backlog.Load() < edits.Load()/backlogShare {
			t.Errorf("the backlog had %d turns, and edits %d", backlog.Load(), edits.Load())
		}
	})
}
