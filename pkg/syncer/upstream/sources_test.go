package upstream_test

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

var web = testrig.InShop(kube.Services, "web")

func TestCacheSaysWhenItIsLoadingAndWhenItIsCurrent(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		r.KCP.Block("list", kube.Services)
		r.Start()
		expect := func(when string, loading, current bool) {
			r.Pass(2 * time.Minute)
			shard := r.Sources.Shards()[0]
			r.Require(shard.Loading(kube.Services) == loading && shard.Current(kube.Services) == current && r.Sources.Settled() == current,
				"wrong %s", when)
		}
		expect("before the first list", true, false)
		r.KCP.Fail(nil)
		expect("after it", false, true)
		r.KCP.Block("watch", kube.Services)
		expect("when the watch fails", false, false)
	})
}

func TestSubscribersSeeWhatTheUpstreamMakesOfAnEvent(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.KCP.Put(web, "{}")
		var state atomic.Value
		r.Start(func(r *testrig.Rig) func(context.Context) {
			r.Sources.Subscribe(func(event upstream.Event) {
				if source, found := r.Sources.Get(web); found && event.Key == testrig.Binding {
					state.Store(r.Upstream.State(source))
				}
			})
			return func(context.Context) {}
		})
		r.KCP.Delete(testrig.Binding)
		r.Pass(time.Second)
		r.Require(state.Load() == upstream.Deleting, "the subscriber saw %v", state.Load())
	})
}

func TestWritesNeverReachANamesake(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		r.KCP.Put(web, "{}")
		r.Start()
		old, _ := r.Sources.Get(web)
		r.KCP.Lose(web)
		r.KCP.Put(web, "{}")
		before := r.KCP.Get(web).ResourceVersion
		_, patchErr := old.Patch(r.Context(), kube.Map{"spec": kube.Map{"type": "NodePort"}})
		_, statusErr := old.PatchStatus(r.Context(), kube.Map{"phase": "old"})
		_, readErr := old.Reread(r.Context())
		for _, err := range []error{patchErr, statusErr, readErr, old.Delete(r.Context())} {
			r.Require(retry.Classify(err) == retry.Conflict, "it gave %v", err)
		}
		r.Require(r.KCP.Get(web).ResourceVersion == before, "the namesake has changed")
	})
}

func TestOnlyOurFinalizerComesOff(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		r.KCP.Put(web, "metadata: {finalizers: [ours, theirs]}")
		r.Start()
		stale, _ := r.Sources.Get(web)
		r.KCP.Put(web, "metadata: {finalizers: [ours, theirs, new]}")
		r.Require(retry.Classify(stale.RemoveFinalizer(r.Context(), "ours")) == retry.Conflict, "an old list was written")
		r.Pass(time.Second)
		current, _ := r.Sources.Get(web)
		err := current.RemoveFinalizer(r.Context(), "ours")
		r.Require(slices.Equal(r.KCP.Get(web).Finalizers, []string{"theirs", "new"}), "it gave %v, and left %v", err, r.KCP.Get(web).Finalizers)
	})
}

func TestMissingRouteIsNoProofOfAbsence(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		r.Start()
		shard := r.Sources.Shards()[0]
		_, found, err := shard.Read(r.Context(), web)
		r.Require(!found && err == nil, "for a missing object it gave %v", err)
		r.KCP.Fail(func(req testrig.Request) *apierrors.StatusError {
			if req.Key == web {
				return apierrors.NewGenericServerResponse(http.StatusNotFound, "get", schema.GroupResource{}, "", "", 0, false)
			}
			return nil
		})
		_, _, err = shard.Read(r.Context(), web)
		r.Require(err != nil, "a missing route was taken for a missing object")
	})
}

func TestSourcesOfOtherTargetsAreAbridgedUntilTheyCome(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.KCP.Put(web, "spec: {type: NodePort}")
		r.Start()
		for serial, on := range []kube.Key{testrig.East, testrig.West} {
			r.Place(testrig.Shop, on, int64(11+serial))
			r.Pass(time.Second)
			source, _ := r.Sources.Get(web)
			r.Require((source.Raw("spec") != nil) == (on == testrig.West), "on %s the cache has the spec %s", on.Name, source.Raw("spec"))
		}
	})
}
