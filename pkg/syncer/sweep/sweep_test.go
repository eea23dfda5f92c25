package sweep_test

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/internal/testrig/parts"
	"github.com/syncer/syncer/pkg/apis/workload"
)

var (
	web    = testrig.InShop(kube.Services, "web")
	claim  = testrig.InShop(kube.Claims, "data")
	secret = testrig.InShop(kube.Secrets, "key")
)

func start(r *testrig.Rig, sources ...kube.Key) {
	for _, key := range sources {
		r.KCP.Put(key, "{}")
	}
	r.Start(parts.Spec(&health.Objects{}), parts.Sweep(5))
	for _, key := range sources {
		r.Require(r.Copy(key) != nil, "%s has no copy", key)
	}
}

func TestVanishedSourceGetsItsGraceAndItsNamespaceTheDelay(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		start(r, web)
		r.KCP.Lose(web)
		r.KCP.Lose(testrig.Shop)
		r.Pass(parts.Grace - time.Second)
		r.Require(r.Copy(web) != nil, "the copy went within the grace")
		r.Pass(parts.CleanDelay)
		r.Require(r.Copy(web) == nil && r.Copy(testrig.Shop) != nil, "the copy stayed, or the namespace went early")
		r.Pass(5 * time.Second)
		r.Require(r.Copy(testrig.Shop) == nil, "the namespace stayed")
	})
}

func TestOnlyARemovingDetachOverrulesTheGuard(t *testing.T) {
	for mode, goes := range map[string]bool{workload.DetachRemove: true, workload.DetachOrphan: false, "Remove?": false} {
		testrig.OnBoth(t, func(r *testrig.Rig) {
			start(r, web)
			r.Start(parts.Sweep(0))
			r.KCP.Lose(web)
			r.Pass(2 * parts.Grace)
			r.Require(strings.Contains(r.Issues(), "held-deletions"), "the guard holds nothing")
			r.KCP.Annotate(testrig.West, workload.AnnotationDetach, mode)
			r.Pass(time.Minute)
			r.Require((r.Copy(web) == nil) == goes, "detach=%s leaves %v", mode, r.Copy(web))
		})
	}
}

func TestNamespaceWithAKeptClaimOutlastsEveryCacheThatIsSlowToLoad(t *testing.T) {
	slow := []schema.GroupResource{
		testrig.Exports, testrig.EndpointSlices, workload.SyncTargets.GroupResource(), kube.APIBindings, kube.Namespaces, kube.Claims,
	}
	for _, resource := range slow {
		testrig.OnBoth(t, func(r *testrig.Rig) {
			r.KCP.Annotate(claim, workload.AnnotationKeep, "true")
			start(r, claim)
			r.Stop()
			r.KCP.Annotate(testrig.West, workload.AnnotationDetach, workload.DetachRemove)
			r.KCP.Lose(testrig.Shop)
			for _, server := range []*testrig.Server{r.KCP, r.Cluster} {
				server.Block("list", resource)
				start(r)
				r.Pass(2 * time.Minute)
				server.Fail(nil)
				r.Pass(time.Minute)
			}
			r.Require(r.Copy(claim) != nil && r.Copy(testrig.Shop) != nil, "something went while %s were not listed", resource)
		})
	}
}

func TestCopyIsNotSweptBeforeItsSourceCouldBeSeen(t *testing.T) {
	for _, resource := range []schema.GroupResource{testrig.Exports, testrig.EndpointSlices, kube.Claims} {
		testrig.OnCurrent(t, func(r *testrig.Rig) {
			start(r, claim)
			r.Stop()
			r.KCP.Annotate(claim, workload.AnnotationKeep, "true") // The copy has yet to hear of it.
			r.KCP.Annotate(testrig.West, workload.AnnotationDetach, workload.DetachRemove)
			r.KCP.Block("list", resource)
			start(r)
			r.Pass(2 * time.Minute)
			r.KCP.Fail(nil)
			r.Pass(time.Minute)
			r.Require(r.Copy(claim) != nil && r.Copy(testrig.Shop) != nil, "something went while %s were not listed", resource)
		})
	}
}

func TestKeptClaimThatIsNoCopyHoldsItsNamespace(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		start(r, web)
		r.Cluster.Annotate(r.CopyKey(claim), workload.AnnotationKeep, "true")
		r.Place(testrig.Shop, testrig.East, 11)
		r.Pass(10 * time.Minute)
		r.Require(r.Copy(web) == nil && r.Copy(testrig.Shop) != nil, "the namespace went")
		r.Cluster.Lose(r.CopyKey(claim))
		r.Pass(time.Minute)
		r.Require(r.Copy(testrig.Shop) == nil, "the namespace stayed")
	})
}

func TestCopyOfAnEarlierSourceLeavesWithItsNamespace(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		start(r, secret, claim, web)
		r.Stop()
		r.Place(testrig.Shop, testrig.East, 11)
		for _, key := range []kube.Key{secret, claim, web} {
			r.KCP.Lose(key)
			r.KCP.Put(key, "{}")
		}
		start(r)
		r.Pass(time.Minute)
		r.Require(r.Copy(secret) == nil && r.Copy(claim) == nil && r.Copy(web) == nil && r.Copy(testrig.Shop) == nil, "something stayed")
	})
}

func TestNamesakeTakesDataOverButNotAService(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		start(r, claim, web)
		data, service := r.Copy(claim).UID, r.Copy(web).UID
		r.Stop()
		for _, key := range []kube.Key{claim, web} {
			r.KCP.Lose(key)
		}
		start(r, claim, web)
		r.Require(r.Copy(claim).UID == data && r.Copy(web).UID != service, "the claim was replaced, or the Service was not")
	})
}

func TestEditedLocatorDeletesNothing(t *testing.T) {
	widget := kube.Key{Resource: testrig.Widgets, Cluster: testrig.Tenant, Name: "w"}
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.KCP.Put(widget.Home(), "{}")
		r.Place(widget.Home(), testrig.West, 1)
		start(r, claim, widget)
		for key, locator := range map[kube.Key]workload.Locator{
			testrig.Shop: {SyncTarget: r.ID, Cluster: testrig.Tenant, Namespace: "typo"}, widget: {SyncTarget: r.ID, Cluster: "other"},
		} {
			r.Cluster.Annotate(r.CopyKey(key), workload.AnnotationLocator, locator.String())
		}
		r.Pass(5 * time.Minute)
		start(r)
		r.Pass(5 * time.Minute)
		for _, key := range []kube.Key{claim, widget, testrig.Shop} {
			r.Require(len(r.Cluster.Requests(key.Resource, "delete")) == 0, "%s was deleted", key)
		}
	})
}

func TestKeptCopyThatLostOurLabelHoldsItsNamespace(t *testing.T) {
	for _, label := range []string{"null", `""`, `"false"`} {
		testrig.OnBoth(t, func(r *testrig.Rig) {
			r.KCP.Annotate(web, workload.AnnotationKeep, "true")
			start(r, web)
			r.Stop()
			r.KCP.Lose(web)
			r.KCP.Lose(testrig.Shop)
			r.Cluster.Put(r.CopyKey(web), "metadata: {labels: {"+workload.LabelTarget+": "+label+"}}")
			start(r)
			r.Pass(10 * time.Minute)
			r.Require(r.Copy(testrig.Shop) != nil && len(r.Cluster.Requests(kube.Services, "patch")) == 1, "with the label %s it went", label)
		})
	}
}

func TestNewNamespaceOfALostOnesNameDoesNotOverruleTheGuard(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		start(r, claim, web)
		r.Stop()
		for _, key := range []kube.Key{claim, web, testrig.Shop} {
			r.KCP.Lose(key)
		}
		r.KCP.Put(testrig.Shop, "{}")
		r.KCP.Put(claim, "{}")
		r.Place(testrig.Shop, testrig.East, 11)
		r.Start(parts.Spec(&health.Objects{}), parts.Sweep(0))
		r.Pass(10 * time.Minute)
		r.Require(r.Copy(claim) != nil && r.Copy(web) != nil && strings.Contains(r.Issues(), "of 2 copies"), "the guard does not hold both")
		r.KCP.Annotate(testrig.West, workload.AnnotationDetach, workload.DetachRemove)
		r.Pass(time.Minute)
		r.Require(r.Copy(claim) == nil && r.Copy(testrig.Shop) == nil, "something outlasted a detach")
	})
}

func TestEmptyNamespaceGoesThoughANewOneHasItsName(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		start(r, claim)
		r.KCP.Delete(claim)
		r.Pass(time.Second)
		r.KCP.Lose(testrig.Shop)
		r.KCP.Put(testrig.Shop, "{}")
		r.Place(testrig.Shop, testrig.East, 11)
		r.Pass(5 * time.Minute)
		r.Require(r.Copy(testrig.Shop) == nil, "the namespace stayed")
	})
}

func TestKeptCopyWithAnotherObjectsStampHoldsItsNamespace(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		r.KCP.Annotate(web, workload.AnnotationKeep, "true")
		start(r, web, claim)
		r.Stop()
		r.Cluster.Annotate(r.CopyKey(web), workload.AnnotationSource, r.Copy(claim).Annotations[workload.AnnotationSource])
		for _, key := range []kube.Key{web, claim, testrig.Shop} {
			r.KCP.Lose(key)
		}
		r.KCP.Annotate(testrig.West, workload.AnnotationDetach, workload.DetachRemove)
		start(r)
		r.Pass(10 * time.Minute)
		r.Require(r.Copy(claim) == nil && r.Copy(testrig.Shop) != nil, "the claim stayed, or the namespace went")
	})
}

func TestKindThatOnlyDiscoveryLacksHoldsEveryNamespace(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		start(r, web)
		r.Cluster.Put(kube.Key{Resource: testrig.CRDs, Name: testrig.Widgets.String()}, "{}")
		r.Cluster.Hide(testrig.Widgets)
		r.KCP.Annotate(testrig.West, workload.AnnotationDetach, workload.DetachRemove)
		start(r)
		r.Pass(10 * time.Minute)
		r.Require(r.Copy(web) == nil && r.Copy(testrig.Shop) != nil, "the namespace went while a kind could not be listed")
		r.Cluster.Lose(kube.Key{Resource: testrig.CRDs, Name: testrig.Widgets.String()})
		r.Pass(2 * time.Minute)
		r.Require(r.Copy(testrig.Shop) == nil, "the namespace stayed when the kind was uninstalled")
	})
}

// A StatefulSet's claims are no copies, so nothing of this namespace has passed the guard.
func TestNamespaceWithVolumeClaimsGoesOnlyThroughTheGuard(t *testing.T) {
	for name, lose := range map[string]func(*testrig.Rig){
		"its shard is unlisted": func(r *testrig.Rig) {
			r.KCP.Put(testrig.Export.Sibling(testrig.EndpointSlices, testrig.Export.Name), "status: {endpoints: []}")
		},
		"it has vanished": func(r *testrig.Rig) { r.KCP.Lose(testrig.Shop) },
	} {
		testrig.OnCurrent(t, func(r *testrig.Rig) {
			start(r, web)
			r.Cluster.Put(r.CopyKey(testrig.InShop(kube.Claims, "data-db-0")), "{}")
			r.KCP.Delete(web)
			r.Pass(5 * time.Minute)
			r.Stop()
			lose(r)
			r.Start(parts.Spec(&health.Objects{}), parts.Sweep(0))
			r.Pass(time.Hour)
			held := r.Monitor.Current().Condition(workload.ConditionDeletionsAllowed).Message
			r.Require(r.Copy(testrig.Shop) != nil && strings.Contains(held, "shop"), "%s: the namespace went, or is not shown in %q", name, held)
			r.KCP.Annotate(testrig.West, workload.AnnotationApprovedDeletions, workload.HeldDigest(held))
			r.Pass(5 * time.Minute)
			r.Require(r.Copy(testrig.Shop) == nil, "%s: the namespace stayed after its approval", name)
		})
	}
}

// kcp v0.26 and v0.27 go on showing claimed objects after their binding has gone.
func TestWorkspaceThatUnboundWhileWeWereAwayIsSwept(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		start(r, secret)
		r.Stop()
		r.KCP.Block("list", kube.APIBindings)
		r.KCP.Lose(testrig.Binding)
		start(r)
		r.Pass(time.Hour)
		r.Require(r.Copy(secret) != nil, "the copy went before the bindings were known")
		r.KCP.Fail(nil)
		r.Pass(10 * time.Minute)
		r.Require(r.Copy(secret) == nil && r.Copy(testrig.Shop) == nil, "the copy or its namespace stayed")
	})
}
