package status_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/internal/testrig/parts"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/status"
)

var claim = testrig.InShop(kube.Claims, "data")

// start returns the verdicts that spec and status share, and the sources whose status kcp refuses.
func start(r *testrig.Rig) (problems, refused *health.Objects) {
	problems, refused = &health.Objects{}, &health.Objects{}
	r.KCP.Put(claim, "spec: {storageClassName: fast}")
	r.Start(parts.Spec(problems), func(r *testrig.Rig) func(context.Context) {
		return status.New(status.Config{
			Sources: r.Sources, Upstream: r.Upstream, Cluster: r.Copies, Finalizer: r.ID.Finalizer(),
			Problems: problems, Warnings: &health.Objects{}, Refused: refused, Workers: 4,
		}).Run
	})
	return problems, refused
}

func shown(r *testrig.Rig) string { return string(r.KCP.Get(claim).Raw("status")) }

func writes(r *testrig.Rig) int { return len(r.KCP.Requests(kube.Claims, "patch")) }

func TestStatusComesUpOnceAndARestartWritesNothing(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		start(r)
		before := writes(r)
		r.Cluster.Put(r.CopyKey(claim), "status: {phase: Bound}")
		r.Pass(time.Second)
		r.Require(strings.Contains(shown(r), "Bound"), "the source shows %s", shown(r))
		start(r)
		r.Pass(time.Hour)
		r.Require(writes(r) == before+1, "it took %d writes", writes(r)-before)
	})
}

func TestFlappingStatusIsFoldedAndItsLastStateArrives(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		start(r)
		for i := range 1000 {
			r.Cluster.Put(r.CopyKey(claim), fmt.Sprintf("status: {phase: step-%d}", i))
			r.Pass(10 * time.Millisecond)
		}
		r.Pass(time.Second)
		r.Require(strings.Contains(shown(r), "step-999") && writes(r) < 30, "after %d writes the source shows %s", writes(r), shown(r))
	})
}

func TestProblemIsShownAndCleared(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		r.Cluster.Fail(func(req testrig.Request) *apierrors.StatusError {
			if req.Verb == "apply" {
				return apierrors.NewBadRequest("too large")
			}
			return nil
		})
		start(r)
		annotated := r.KCP.Get(claim).Annotations[workload.AnnotationError] != ""
		r.Require(strings.Contains(shown(r), "too large") && annotated == r.Upstream.Capabilities().WriteBack, "the source shows %s", shown(r))
		r.Cluster.Fail(nil)
		r.Pass(time.Minute)
		r.Require(!strings.Contains(shown(r), "too large") && r.KCP.Get(claim).Annotations[workload.AnnotationError] == "", "it shows %s",
			shown(r))
	})
}

func TestRefusedStatusIsToldToTheOperator(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		_, refused := start(r)
		r.KCP.Fail(func(req testrig.Request) *apierrors.StatusError {
			if req.Key == claim && req.Subresource == "status" {
				return apierrors.NewBadRequest("no such phase")
			}
			return nil
		})
		r.Cluster.Put(r.CopyKey(claim), "status: {phase: Odd}")
		r.Pass(10 * time.Minute)
		r.Require(strings.Contains(refused.Problems()[claim].Message, "no such phase"), "the operator is told %v", refused.Problems())
		r.Require(writes(r) < 50, "it sent %d writes", writes(r))
	})
}

func TestSourceThatHasMovedGetsNoStatus(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		start(r)
		r.Cluster.Block("delete", kube.Claims)
		r.Place(testrig.Shop, testrig.East, 11)
		r.Pass(time.Second)
		r.Cluster.Put(r.CopyKey(claim), "status: {phase: Lost}")
		r.Pass(time.Minute)
		r.Require(shown(r) == "", "the source shows %s", shown(r))
	})
}

// A worker may have begun before the cache showed the move.
func TestStatusThatIsOnItsWayStopsAtAMove(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		start(r)
		r.KCP.Put(claim, "metadata: {finalizers: ["+r.ID.Finalizer()+", "+workload.FinalizerPrefix+"east]}")
		r.Cluster.Block("delete", kube.Claims)
		r.Place(testrig.Shop, testrig.East, 11)
		r.Pass(time.Second)
		source, _ := r.Sources.Get(claim)
		_, err := r.Upstream.WriteStatus(r.Context(), source, kube.Map{"phase": "Lost"})
		r.Require(err != nil && shown(r) == "", "the source shows %s", shown(r))
	})
}

func TestProblemOfASourceWithoutAStatusIsShownAndCleared(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		settings := testrig.InShop(kube.ConfigMaps, "settings")
		r.KCP.Put(settings, "data: {a: b}")
		r.Cluster.Fail(func(req testrig.Request) *apierrors.StatusError {
			if req.Verb == "apply" {
				return apierrors.NewBadRequest("too large")
			}
			return nil
		})
		start(r)
		r.Require(r.KCP.Get(settings).Annotations[workload.AnnotationError] == "too large", "it shows %v", r.KCP.Get(settings).Annotations)
		r.Stop()
		r.Cluster.Fail(nil)
		start(r)
		r.Require(r.KCP.Get(settings).Annotations[workload.AnnotationError] == "", "it still shows %v", r.KCP.Get(settings).Annotations)
	})
}

func TestAdoptionIsShownThoughItsControllerIsListedLate(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		pod, set := testrig.InShop(kube.Pods, "found"), testrig.InShop(kube.StatefulSets, "adopter")
		r.KCP.Put(pod, "spec: {containers: [{name: app}]}")
		r.KCP.Put(set, "spec: {template: {spec: {containers: [{name: app}]}}}")
		r.Start(parts.Spec(&health.Objects{}))
		r.Stop()
		r.Cluster.Put(r.CopyKey(pod), "metadata: {ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: adopter, controller: true, uid: '"+string(r.Copy(set).UID)+"'}]}")
		r.Cluster.Block("list", kube.StatefulSets)
		r.Start(func(r *testrig.Rig) func(context.Context) {
			return status.New(status.Config{
				Sources: r.Sources, Upstream: r.Upstream, Cluster: r.Copies, Finalizer: r.ID.Finalizer(),
				Problems: &health.Objects{}, Warnings: &health.Objects{}, Refused: &health.Objects{}, Workers: 1,
			}).Run
		})
		r.Cluster.Fail(nil)
		r.Pass(time.Minute)
		owners := r.KCP.Get(pod).OwnerReferences
		r.Require(len(owners) == 1 && owners[0].UID == r.KCP.Get(set).UID, "the pod's owners are %v", owners)
	})
}
