package downstream_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/internal/testrig/parts"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

var web = testrig.InShop(kube.Services, "web")

func withCopy(t *testing.T, test func(*testrig.Rig)) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.KCP.Put(web, "{}")
		r.Start(parts.Spec(&health.Objects{}))
		r.Start()
		test(r)
	})
}

func TestCacheThatHasNotLoadedDoesNotSayNone(t *testing.T) {
	for _, resource := range []schema.GroupResource{kube.Namespaces, kube.Services} {
		withCopy(t, func(r *testrig.Rig) {
			r.Cluster.Block("list", resource)
			r.Start()
			_, err := r.Copies.Copy(web)
			r.Require(errors.Is(err, downstream.ErrNotListed) && !r.Copies.Settled(), "without %s it gave %v", resource, err)
			r.Cluster.Fail(nil)
			r.Pass(retry.MaxDelay)
			copied, err := r.Copies.Copy(web)
			r.Require(copied != nil && r.Copies.Settled(), "afterwards it gave %v", err)
		})
	}
}

func TestOwnerOfAKindThatIsYetToBeListedIsNotTakenForNone(t *testing.T) {
	withCopy(t, func(r *testrig.Rig) {
		pod := &kube.Object{ObjectMeta: metav1.ObjectMeta{
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: web.Name, UID: r.Copy(web).UID}},
		}}
		var children *downstream.Children
		r.Cluster.Slow(time.Minute)
		r.Start(func(r *testrig.Rig) func(context.Context) {
			children = r.Copies.NewChildren(true)
			return children.Run
		})
		_, err := children.Lineage(testrig.InShop(kube.Pods, "made"), pod)
		r.Require(errors.Is(err, downstream.ErrNotListed), "before the list it gave %v", err)
		r.Cluster.Slow(0)
		r.Pass(5 * time.Minute)
		lineage, err := children.Lineage(testrig.InShop(kube.Pods, "made"), pod)
		r.Require(len(lineage) == 2 && lineage[1].Key == web, "afterwards it gave %v, %v", lineage, err)
	})
}

func TestClaimsAreNotCurrentUntilListed(t *testing.T) {
	withCopy(t, func(r *testrig.Rig) {
		namespace := r.CopyKey(testrig.Shop).Name
		r.Cluster.Put(kube.Key{Resource: kube.Claims, Namespace: namespace, Name: "data-0"}, "{}")
		r.Cluster.Block("list", kube.Claims)
		r.Start()
		_, current := r.Copies.Claims(namespace)
		r.Require(!current, "an empty cache is current")
		r.Cluster.Fail(nil)
		r.Pass(retry.MaxDelay)
		claims, current := r.Copies.Claims(namespace)
		r.Require(current && len(claims) == 1, "it has %d", len(claims))
	})
}

func TestObjectThatInheritedOurMarkersIsNoCopy(t *testing.T) {
	withCopy(t, func(r *testrig.Rig) {
		child := web.Sibling(kube.Services, "child")
		r.Cluster.Put(r.CopyKey(child), fmt.Sprintf("metadata: {labels: {%s: %s}, annotations: {%s: %q}}",
			workload.LabelTarget, r.ID.Key(), workload.AnnotationSource, r.Copy(web).Annotations[workload.AnnotationSource]))
		r.Pass(time.Second)
		cached, _ := r.Copies.Copy(child)
		_, err := r.Copies.Read(r.Context(), child)
		r.Require(cached == nil && errors.As(err, &downstream.Occupied{}), "it gave %v and %v", cached, err)
	})
}

func TestNamespaceIsFoundAgainAfterItsLocatorWasEditedOrCloned(t *testing.T) {
	withCopy(t, func(r *testrig.Rig) {
		ours, good := r.CopyKey(testrig.Shop), r.Copy(testrig.Shop).Annotations[workload.AnnotationLocator]
		r.Cluster.Annotate(ours, workload.AnnotationLocator, strings.Replace(good, "shop", "typo", 1))
		r.Start()
		r.Cluster.Annotate(ours, workload.AnnotationLocator, good)
		r.Cluster.Put(kube.Key{Resource: kube.Namespaces, Name: "clone"},
			fmt.Sprintf("metadata: {labels: {%s: %s}, annotations: {%s: %q}}", workload.LabelTarget, r.ID.Key(), workload.AnnotationLocator, good))
		r.Pass(time.Second)
		names := r.Copies.NamespacesOf(testrig.Tenant)
		r.Require(maps.Equal(names, map[string]string{"shop": ours.Name}), "the workspace has %v", names)
	})
}

func TestNamespaceIsMadeOnceForManyWorkers(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.Start()
		var workers sync.WaitGroup
		for range 16 {
			workers.Go(func() {
				if err := r.Copies.EnsureNamespace(r.Context(), web, "shard"); err != nil {
					r.Error(err)
				}
			})
		}
		workers.Wait()
		r.Require(len(r.Cluster.Requests(kube.Namespaces, "create")) == 1, "it was created more than once")
		r.Cluster.Put(r.CopyKey(testrig.Shop), "metadata: {finalizers: [kubernetes]}")
		r.Cluster.Delete(r.CopyKey(testrig.Shop))
		r.Pass(time.Second)
		err := r.Copies.EnsureNamespace(r.Context(), web, "shard")
		r.Require(errors.Is(err, downstream.ErrTerminating), "while it goes it gave %v", err)
	})
}
