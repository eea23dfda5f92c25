package shares_test

import (
	"context"
	"testing"
	"time"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/internal/shares"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/internal/testrig/parts"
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
