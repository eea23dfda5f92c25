package leftovers_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/leftovers"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/upstream/apiexport"
)

var web = testrig.InShop(kube.Services, "web")

func start(r *testrig.Rig) {
	r.Start(func(r *testrig.Rig) func(context.Context) {
		config := leftovers.Config{Sources: r.Sources, Board: r.Board, Outlived: r.Upstream.(*apiexport.Upstream).OutlivedNamespace}
		return func(ctx context.Context) { leftovers.Run(ctx, config) }
	})
	r.Pass(time.Minute)
}

func writes(r *testrig.Rig) (verbs []string) {
	for _, request := range r.KCP.Requests(kube.Namespaces, "create", "delete", "patch") {
		verbs = append(verbs, request.Verb)
	}
	return slices.Compact(verbs)
}

func TestMissingNamespaceIsMadeAndDeletedAlsoAcrossARestart(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.KCP.Put(web, "{}")
		r.KCP.Lose(testrig.Shop)
		r.KCP.Block("delete", kube.Namespaces)
		start(r)
		r.Stop()
		r.KCP.Fail(nil)
		r.KCP.Lose(web) // With its namespace back, its finalizer can come off.
		r.KCP.Put(testrig.Shop, "metadata: {finalizers: [kubernetes]}")
		r.KCP.Put(testrig.InShop(kube.ConfigMaps, "kube-root-ca.crt"), "{}")
		start(r)
		r.Require(r.KCP.Get(testrig.Shop).DeletionTimestamp != nil && slices.Equal(writes(r), []string{"create", "delete"}), "it sent %v",
			writes(r))
	})
}

func TestMarkThatIsNotItsOwnDeletesNoNamespace(t *testing.T) {
	for _, mark := range []string{"", "true", "other/shop", "tenant/other"} {
		testrig.OnCurrent(t, func(r *testrig.Rig) {
			r.KCP.Annotate(testrig.Shop, workload.AnnotationLeftovers, mark)
			start(r)
			r.Require(len(writes(r)) == 0, "for %q it sent %v", mark, writes(r))
		})
	}
}

func TestNamespaceThatItsTenantUsesAgainOnlyLosesItsMark(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.KCP.Put(web, "{}")
		r.KCP.Lose(testrig.Shop)
		r.Pass(time.Minute)
		r.KCP.Annotate(testrig.Shop, workload.AnnotationLeftovers, "tenant/shop")
		r.KCP.Put(testrig.InShop(kube.Secrets, "new"), "{}")
		start(r)
		r.Require(slices.Equal(writes(r), []string{"patch"}) && !leftovers.Marked(r.KCP.Get(testrig.Shop)), "it sent %v", writes(r))
	})
}

func TestNamespaceThatCannotBeSeenIsNotMissing(t *testing.T) {
	for name, hide := range map[string]func(*testrig.Rig){
		"the claim is withdrawn": func(r *testrig.Rig) { r.Accept("secrets") },
		"the list fails":         func(r *testrig.Rig) { r.KCP.Block("list", kube.Namespaces) },
	} {
		testrig.OnCurrent(t, func(r *testrig.Rig) {
			r.KCP.Put(web, "{}")
			r.KCP.Lose(testrig.Shop)
			hide(r)
			start(r)
			r.Require(len(writes(r)) == 0, "%s: it sent %v", name, writes(r))
		})
	}
}
