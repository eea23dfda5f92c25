package census_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/internal/testrig/parts"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/census"
)

var (
	web   = testrig.InShop(kube.Services, "web")
	claim = testrig.InShop(kube.Claims, "data")
)

func start(r *testrig.Rig) {
	problems := &health.Objects{}
	r.Start(parts.Spec(problems), parts.Sweep(5), func(r *testrig.Rig) func(context.Context) {
		return census.New(census.Config{
			Sources: r.Sources, Upstream: r.Upstream, Cluster: r.Copies, Target: r.Monitor, Board: r.Board, Problems: problems,
			Refused: &health.Objects{},
		}).Run
	})
	r.Pass(time.Minute)
}

func requireCondition(r *testrig.Rig, conditionType, status, text string) {
	r.Helper()
	c := r.Monitor.Current().Condition(conditionType)
	r.Require(string(c.Status) == status && strings.Contains(c.Message, text), "%s is %+v, want %q with %q", conditionType, c, status, text)
}

func TestDetachIsDoneWhenOnlyKeptCopiesAreLeft(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.KCP.Put(web, "{}")
		r.KCP.Annotate(claim, workload.AnnotationKeep, "true")
		start(r)
		requireCondition(r, workload.ConditionDetached, "", "")
		r.Cluster.Block("delete", kube.Services)
		r.KCP.Annotate(testrig.West, workload.AnnotationDetach, workload.DetachRemove)
		r.Pass(time.Minute)
		requireCondition(r, workload.ConditionDetached, "False", "1 finalizers to release, 1 copies")
		r.Cluster.Fail(nil)
		r.Pass(time.Minute)
		requireCondition(r, workload.ConditionDetached, "True", "")
		r.Require(r.Copy(claim) != nil, "the kept claim went")
	})
}

func TestNothingIsSaidFromCachesThatHaveNotLoaded(t *testing.T) {
	for _, resource := range []schema.GroupResource{testrig.Exports, testrig.EndpointSlices, kube.Services} {
		testrig.OnCurrent(t, func(r *testrig.Rig) {
			r.KCP.Put(web, "{}")
			start(r)
			r.Stop()
			r.KCP.Block("list", resource)
			start(r)
			r.Pass(5 * time.Minute)
			r.Require(!strings.Contains(r.Issues(), "no longer lists the shard"), "it gives advice without a list of %s", resource)
			r.KCP.Annotate(testrig.West, workload.AnnotationDetach, workload.DetachOrphan)
			r.Pass(time.Minute)
			requireCondition(r, workload.ConditionDetached, "False", "waiting until every watch works")
		})
	}
}

func TestFailingObjectsAreNamed(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		r.KCP.Put(web, "spec: {externalIPs: [192.0.2.1]}")
		start(r)
		requireCondition(r, workload.ConditionObjectsSynced, "False", "services tenant|shop/web: spec.externalIPs")
		r.KCP.Put(web, "spec: {externalIPs: null}")
		r.Pass(time.Minute)
		requireCondition(r, workload.ConditionObjectsSynced, "True", "")
	})
}

func TestAnnotationsThatCannotBeBelievedAreNamed(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		r.KCP.Put(web, "{}")
		start(r)
		r.KCP.Annotate(testrig.West, workload.AnnotationDetach, "true")
		typo := workload.Locator{SyncTarget: r.ID, Cluster: testrig.Tenant, Namespace: "typo"}
		r.Cluster.Annotate(r.CopyKey(testrig.Shop), workload.AnnotationLocator, typo.String())
		r.Pass(time.Minute)
		requireCondition(r, workload.ConditionDetached, "", "")
		requireCondition(r, workload.ConditionSyncing, "False", `is "true", so no detach begins`)
		requireCondition(r, workload.ConditionSyncing, "False", r.CopyKey(testrig.Shop).Name+" was not made for its annotation")
	})
}
