package apiexport_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/internal/testrig/parts"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

var (
	claim  = testrig.InShop(kube.Claims, "data")
	secret = testrig.InShop(kube.Secrets, "key")
)

func facts(r *testrig.Rig, key kube.Key) lifecycle.Facts {
	source, _ := r.Sources.Get(key)
	return r.Upstream.Facts(source)
}

func stored(r *testrig.Rig) workload.Placement {
	p, _ := workload.ParsePlacement(r.KCP.Get(testrig.Shop).Annotations[r.ID.PlacementAnnotation()])
	return p
}

func TestOnlyAGenuineNewerDecisionRemovesACopy(t *testing.T) {
	other := kube.Key{Resource: kube.Namespaces, Cluster: testrig.Tenant, Name: "other"}
	east := func(r *testrig.Rig, serial int64) workload.Placement {
		return r.Placement(testrig.Shop, testrig.East, serial)
	}
	text := func(value string) func(*testrig.Rig) string { return func(*testrig.Rig) string { return value } }
	for name, value := range map[string]func(*testrig.Rig) string{
		"empty": text(""), "malformed": text("{"), "false": text("false"), "only a reason": text(`{"reason":"x"}`),
		"forged":   text(`{"target":{"name":"east","proof":"x"},"serial":11}`),
		"copied":   func(r *testrig.Rig) string { return r.Placement(other, testrig.East, 11).String() },
		"replayed": func(r *testrig.Rig) string { return east(r, 9).String() },
		"renumbered": func(r *testrig.Rig) string {
			return strings.Replace(east(r, 9).String(), `"serial":9`, `"serial":11`, 1)
		},
	} {
		for _, restart := range []bool{false, true} {
			testrig.OnCurrent(t, func(r *testrig.Rig) {
				r.KCP.Put(other, "{}")
				r.KCP.Put(claim, "{}")
				start := func() { r.Start(parts.Spec(&health.Objects{}), parts.Sweep(5)) }
				if start(); restart {
					r.Stop()
				}
				if r.KCP.Annotate(testrig.Shop, r.ID.PlacementAnnotation(), value(r)); restart {
					start()
				}
				r.Pass(time.Minute)
				r.Require(len(r.Cluster.Requests(kube.Claims, "delete")) == 0, "%s, restart %t: the claim was deleted", name, restart)
				r.Require(stored(r).Serial == 10 && facts(r, claim).Wanted(), "%s, restart %t: it is still %s", name, restart, stored(r))
				r.Place(testrig.Shop, testrig.East, 11)
				r.Pass(time.Second)
				r.Require(r.Copy(claim) == nil, "%s: a genuine move left the claim", name)
			})
		}
	}
}

func TestDecisionWithoutASealCountsUntilASealedOneIsOnRecord(t *testing.T) {
	for sealedBefore, want := range map[bool]lifecycle.Placement{false: lifecycle.Elsewhere, true: lifecycle.PlacementUnknown} {
		testrig.OnCurrent(t, func(r *testrig.Rig) {
			unsealed := func(on kube.Key) {
				r.KCP.Annotate(testrig.Shop, r.ID.PlacementAnnotation(), workload.Placement{Target: r.Placement(testrig.Shop, on, 0).Target}.String())
			}
			unsealed(testrig.West)
			r.KCP.Put(claim, "{}")
			if r.Start(parts.Spec(&health.Objects{})); sealedBefore {
				r.Place(testrig.Shop, testrig.West, 1)
			}
			r.Pass(time.Second)
			unsealed(testrig.East)
			r.Pass(time.Minute)
			r.Require(facts(r, claim).Placement == want && stored(r).Target.Name == "east", "it is %v, from %s", facts(r, claim).Placement,
				stored(r))
			r.Require(strings.Contains(r.Issues(), "is not the placer's decision") == sealedBefore, "the board is wrong")
		})
	}
}

func TestSealCountsOnceItsTargetIsKnown(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.KCP.Put(claim, "{}")
		r.Start()
		north := testrig.East
		north.Name = "north"
		r.KCP.Put(north, "{}")
		r.Place(testrig.Shop, north, 11)
		r.Pass(time.Second)
		r.Require(facts(r, claim).Placement == lifecycle.Elsewhere, "it is %v", facts(r, claim).Placement)
	})
}

func TestBindingIsTheConsent(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.KCP.Put(claim, "{}")
		r.KCP.Put(secret, "{}")
		r.Start()
		expect := func(when string, forClaim, forSecret lifecycle.Course) {
			r.Pass(time.Second)
			got := [...]lifecycle.Course{facts(r, claim).Course(), facts(r, secret).Course()}
			r.Require(got == [...]lifecycle.Course{forClaim, forSecret}, "%s, the courses are %v", when, got)
		}
		expect("at first", lifecycle.Staying, lifecycle.Staying)
		r.Accept("namespaces")
		expect("without the claim on Secrets", lifecycle.Staying, lifecycle.Unseeable)
		r.Accept("secrets")
		expect("without the claim on namespaces", lifecycle.Unseeable, lifecycle.Unseeable)
		r.KCP.Lose(testrig.Binding)
		expect("when the binding is lost", lifecycle.Undecided, lifecycle.Undecided)
		r.Accept("namespaces", "secrets")
		r.KCP.Delete(testrig.Binding)
		expect("when it is deleted", lifecycle.Ending, lifecycle.Ending)
	})
}

func TestSearchTellsADeletionFromALossAndFromAWithdrawnClaim(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.Start()
		expect := func(key kube.Key, seen time.Time, want lifecycle.Source) {
			r.Helper()
			f, err := r.Upstream.Search(r.Context(), upstream.Missing{Key: key, Witnessed: seen})
			r.Require(err == nil && f.Source == want, "it is %v, %v", f.Source, err)
		}
		expect(secret, time.Now(), lifecycle.Deleted)
		expect(secret, time.Time{}, lifecycle.Vanished)
		expect(claim, time.Now(), lifecycle.Vanished) // Our finalizer would have held it.
		r.Accept("namespaces")
		r.Pass(time.Minute)
		expect(secret, time.Now(), lifecycle.Missing)
	})
}

func TestStatusIsNotWrittenOutOfTurn(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.KCP.Put(claim, fmt.Sprintf("metadata: {finalizers: [%s, %sother]}", r.ID.Finalizer(), workload.FinalizerPrefix))
		r.KCP.Block("watch", kube.Namespaces)
		r.Start()
		r.KCP.Block("list", kube.Namespaces)
		r.Place(testrig.Shop, testrig.East, 11)
		source, _ := r.Sources.Get(claim)
		_, err := r.Upstream.WriteStatus(r.Context(), source, kube.Map{"phase": "Bound"})
		r.Require(errors.Is(err, upstream.ErrStale) && r.KCP.Get(claim).Raw("status") == nil, "it gave %v", err)
	})
}

func TestExportedKindIsListedOnceAtAStartAndAgainWhenItsSchemaChanges(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		bind := func(binding kube.Key, uid string) {
			r.KCP.Put(binding, "status: {boundResources: [{resource: persistentvolumeclaims, schema: {UID: "+uid+"}}]}")
			r.Pass(time.Minute)
		}
		require := func(when string, want int) {
			lists := len(r.KCP.Requests(kube.Claims, "list"))
			r.Require(lists == want, "%s there have been %d lists, want %d", when, lists, want)
		}
		other := kube.Key{Resource: kube.APIBindings, Cluster: "other", Name: testrig.Binding.Name}
		r.KCP.Put(claim, "{}")
		bind(testrig.Binding, "old")
		r.Start()
		require("after a start", 1)
		bind(other, "old")
		require("with another tenant", 1)
		bind(other, "new")
		require("when one binding has moved on", 2)
		r.KCP.Lose(testrig.Binding)
		r.Pass(time.Minute)
		require("when the other has gone", 3)
	})
}

func TestExportedKindsAreListedAlthoughBindingsCannotBe(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.KCP.Put(claim, "{}")
		r.KCP.Block("list", kube.APIBindings)
		r.Start()
		_, found := r.Sources.Get(claim)
		r.Require(found, "the claim is in no cache, so its finalizer could not be released")
	})
}
