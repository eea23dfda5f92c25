package mirror_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/internal/testrig/parts"
	"github.com/syncer/syncer/pkg/syncer/mirror"
)

var (
	database = testrig.InShop(kube.StatefulSets, "db")
	pod      = testrig.InShop(kube.Pods, "db-0")
)

func mirrors(r *testrig.Rig) func(context.Context) {
	children := r.Copies.NewChildren(true)
	controller := mirror.New(mirror.Config{Identity: r.ID, Sources: r.Sources, Upstream: r.Upstream, Cluster: r.Copies, Children: children, Workers: 2})
	return func(ctx context.Context) {
		var wg sync.WaitGroup
		wg.Go(func() { children.Run(ctx) })
		controller.Run(ctx)
		wg.Wait()
	}
}

// startPod has the cluster make a pod that has no node yet.
func startPod(r *testrig.Rig) {
	r.KCP.Put(testrig.Binding, "status: {boundResources: [{resource: pods}, {group: apps, resource: statefulsets}]}")
	r.KCP.Put(database, "spec: {template: {spec: {containers: [{name: db, image: db}]}}}")
	r.Start(parts.Spec(&health.Objects{}), mirrors)
	r.Cluster.Put(r.CopyKey(pod), fmt.Sprintf(`{spec: {containers: [{name: db, image: db}]},
  metadata: {ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: %s, controller: true}]}}`, r.Copy(database).UID))
	r.Pass(20 * time.Millisecond)
}

func TestPodThatStartsAtOnceCostsTwoWrites(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		startPod(r)
		r.Cluster.Put(r.CopyKey(pod), "spec: {nodeName: node}")
		r.Pass(0)
		r.Require(r.KCP.Get(pod) != nil, "a pod that has its node is not shown at once")
		for _, phase := range []string{"Pending", "Running"} {
			r.Cluster.Put(r.CopyKey(pod), "status: {phase: "+phase+"}")
			r.Pass(20 * time.Millisecond)
		}
		r.Pass(time.Minute)
		writes, status := r.KCP.Requests(kube.Pods, "create", "patch"), r.KCP.Get(pod).Raw("status")
		r.Require(len(writes) == 2 && string(status) == `{"phase":"Running"}`, "the mirror shows %s after %v", status, writes)
	})
}

func TestPodIsShownAlthoughNoSchedulerRuns(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		startPod(r)
		r.Pass(time.Second / 4)
		r.Require(r.KCP.Get(pod) != nil, "it has no mirror")
	})
}
