package shares_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/internal/shares"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/internal/testrig/parts"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestNamespaceThatIsBeingDeletedStillCounts(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		pod, share := testrig.InShop(kube.Pods, "slow"), testrig.InShop(kube.Quotas, quota.Name)
		r.KCP.Put(pod, "spec: {automountServiceAccountToken: false, containers: [{name: app}]}")
		var c *shares.Controller
		r.Start(parts.Spec(&health.Objects{}), func(r *testrig.Rig) func(context.Context) {
			c = shares.New(shares.Config{Cluster: r.Copies, Children: r.Copies.NewChildren(false), Board: r.Board, Policy: &quota.Current{}})
			return c.Run
		})
		requireUsed := func(when string, want int64) {
			r.Pass(time.Second)
			used := c.Used(pod.Cluster)
			r.Require(used.Pods().Value() == want, "%s the use is %v", when, used)
		}
		r.Pass(time.Minute)
		r.Cluster.Put(r.CopyKey(share), "status: {used: {pods: '3'}}")
		namespace := r.CopyKey(pod).NamespaceKey()
		r.Cluster.Put(namespace, "metadata: {finalizers: [example.com/slow]}")
		r.Cluster.Delete(namespace)
		requireUsed("while the share is there", 3)
		r.Cluster.Lose(r.CopyKey(share))
		requireUsed("while only a pod is left", 1)
	})
}

func TestShareChangesOnlyWhileItsNamespaceIsStill(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		policy := &quota.Current{}
		var c *shares.Controller
		limit := func(pods int) {
			target := &workload.SyncTarget{}
			target.Annotations = map[string]string{workload.AnnotationQuota: fmt.Sprintf(`{"default":{"pods":"%d"}}`, pods)}
			policy.Follow(target)
			c.PolicyChanged()
		}
		r.KCP.Put(testrig.InShop(kube.ConfigMaps, "first"), "data: {}")
		r.Start(parts.Spec(&health.Objects{}), func(r *testrig.Rig) func(context.Context) {
			c = shares.New(shares.Config{Cluster: r.Copies, Children: r.Copies.NewChildren(false), Board: r.Board, Policy: policy, Settled: func(kube.Key) {}})
			return c.Run
		})
		r.Pass(time.Minute)
		limit(1000)
		r.Pass(time.Second)
		share, used := r.CopyKey(testrig.InShop(kube.Quotas, quota.Name)), 0
		admit := func() {
			used++
			r.Cluster.Put(share, fmt.Sprintf("status: {hard: {pods: '1000'}, used: {pods: '%d'}}", used))
		}
		edit := func() {
			used++
			r.KCP.Put(testrig.InShop(kube.Services, fmt.Sprint("new-", used)), "spec: {type: ClusterIP}")
		}
		keepOn := func(act func(), seconds int) {
			for range 2 * seconds {
				act()
				r.Pass(time.Second / 2)
			}
		}
		requireShare := func(when string, want int64) {
			hard := kube.Field[corev1.ResourceQuotaSpec](r.Cluster.Get(share), "spec").Hard
			r.Require(hard.Pods().Value() == want, "%s the share is %s pods, want %d", when, hard.Pods(), want)
		}

		keepOn(admit, 2)
		limit(900)
		keepOn(admit, 3)
		requireShare("while pods are admitted", 1000)
		keepOn(edit, 3)
		requireShare("while objects arrive", 1000)
		r.Pass(time.Second)
		requireShare("after a pause", 900)

		keepOn(admit, 1)
		limit(800)
		keepOn(admit, 11)
		requireShare("in a namespace that never pauses", 800)

		conflict := apierrors.NewConflict(kube.Quotas, quota.Name, errors.New("it has changed"))
		r.Cluster.Fail(func(request testrig.Request) (err *apierrors.StatusError) {
			if request.Verb == "patch" && request.Key.Resource == kube.Quotas {
				err, conflict = conflict, nil
			}
			return err
		})
		limit(700)
		keepOn(admit, 12)
		requireShare("there after a conflict", 700)

		r.Cluster.Lose(share)
		keepOn(edit, 1)
		r.Require(r.Cluster.Get(share) != nil, "a busy namespace is left without a share")
	})
}
