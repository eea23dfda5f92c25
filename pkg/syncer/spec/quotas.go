package spec

import (
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/allowance"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/shares"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Quotas are the operator's limits for workspaces. Either may be nil.
type Quotas struct {
	Allowance *allowance.Keeper
	Shares    *shares.Controller
}

// quotaWait polls the caches for what the cluster does within moments.
const quotaWait = 200 * time.Millisecond

// checkAllowance holds back a source that is past its workspace's limit, or that has just come within it and is being read again.
func (c *Controller) checkAllowance(source upstream.Source, copied *kube.Object) error {
	if keeper := c.config.Quotas.Allowance; keeper != nil {
		// In this order, since a refusal can change until it is decided.
		undecided, refusal := keeper.Undecided(source), keeper.Refusal(source.Key)
		if (copied == nil || refusal != "") && undecided {
			return retry.Later(cacheWait)
		}
		if refusal != "" {
			return translate.Refusal(refusal)
		}
	}
	if source.Abridged {
		return retry.Later(cacheWait)
	}
	return nil
}

// awaitQuotas holds back what a quota counts until the operator's and the tenant's own are in force in its namespace.
func (c *Controller) awaitQuotas(key kube.Key) error {
	if !translate.RunsPods(key.Resource) && key.Resource != kube.Services && key.Resource != kube.Claims && !translate.Custom(key.Resource) {
		return nil
	}
	if shares := c.config.Quotas.Shares; shares != nil && !shares.Ready(key) {
		return waitingFor{reason: "QuotaPending", poll: time.Second,
			message: "the namespace has no share of the workspace's quota yet; the cluster's operator can see why on the SyncTarget"}
	}
	for _, resource := range [...]schema.GroupResource{kube.Quotas, kube.LimitRanges} {
		for _, rule := range c.config.Sources.List(resource, key.Cluster, key.Namespace) {
			if c.comingIntoForce(rule) {
				return waitingFor{reason: "QuotaPending", poll: quotaWait, message: fmt.Sprintf("%s/%s is not in force in the cluster yet", resource, rule.Name)}
			}
		}
	}
	return nil
}

// comingIntoForce is false for a rule that cannot be synced, which says so itself.
func (c *Controller) comingIntoForce(rule upstream.Source) bool {
	copied, err := c.config.Cluster.Copy(rule.Key)
	if problem := c.config.Problems.Get(rule.Key); !c.judge.KCP.Facts(rule).Wanted() || problem != nil && problem.Reason != "" {
		return false
	}
	if copied == nil {
		return err == nil || errors.Is(err, downstream.ErrNotListed) && !isLasting(err)
	}
	return rule.Key.Resource == kube.Quotas && len(kube.Field[corev1.ResourceQuotaStatus](copied, "status").Hard) < len(kube.Field[corev1.ResourceQuotaSpec](copied, "spec").Hard)
}

// askForShare turns a refusal by the namespace's share into a wait, if the workspace has room.
func (c *Controller) askForShare(key kube.Key, err error) error {
	if shares := c.config.Quotas.Shares; err != nil && shares != nil && shares.HasRoom(key.Cluster, err) {
		shares.Ask(key)
		return waitingFor{reason: "QuotaPending", poll: time.Second, message: "the workspace's quota has room for this, and its namespace is waiting for a larger share"}
	}
	return err
}
