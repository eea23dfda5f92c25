package target

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

const (
	// settle is how long an issue must last to be worth a write.
	settle = time.Second
	// rewordInterval spaces the writes that change only a message.
	rewordInterval = 5 * time.Second
	maxMessages    = 10
)

// ours are the conditions that are true unless the board says otherwise.
var ours = []string{
	workload.ConditionAuthorized, workload.ConditionAPIsImported, workload.ConditionAPIsCompatible, workload.ConditionAPIsExported,
	workload.ConditionSyncing, workload.ConditionObjectsSynced, workload.ConditionDeletionsAllowed, workload.ConditionDetached,
	workload.ConditionTunnelConnected,
}

type publisher struct {
	monitor  *Monitor
	failures int
	written  time.Time
	retryAt  time.Time
}

func (p *publisher) publish(ctx context.Context) {
	now, current := time.Now(), p.monitor.Current()
	before := current.Status.Conditions
	after := conditions(current, p.monitor.config.Board.Issues(), now)
	sameStatus := slices.EqualFunc(before, after, func(a, b workload.Condition) bool { return a.Type == b.Type && a.Status == b.Status })
	if slices.Equal(before, after) || now.Before(p.retryAt) || sameStatus && now.Sub(p.written) < rewordInterval {
		return
	}
	// The list is shared with kcp and is replaced whole, hence the resource version.
	err := p.monitor.patchStatus(ctx, current.ResourceVersion, workload.SyncTargetStatus{Conditions: after})
	if err == nil {
		p.failures, p.written = 0, now
		return
	}
	p.failures++
	p.retryAt = now.Add(retry.Backoff{First: tick, Max: retry.MaxDelay}.Delay(p.failures, err))
	if revoked(err) {
		p.monitor.requestCheck()
	}
}

// conditions returns the target's conditions with ours brought in line with the issues.
func conditions(target *workload.SyncTarget, issues []health.Issue, now time.Time) []workload.Condition {
	all := slices.Clone(target.Status.Conditions)
	for _, conditionType := range ours {
		index := slices.IndexFunc(all, func(c workload.Condition) bool { return c.Type == conditionType })
		next, known := condition(conditionType, issues, now)
		switch {
		case conditionType == workload.ConditionDetached && !lifecycle.ReadDetach(target.Annotations).Begun(),
			conditionType == workload.ConditionTunnelConnected && known && next.Status == corev1.ConditionTrue:
			all = slices.DeleteFunc(all, func(c workload.Condition) bool { return c.Type == conditionType })
		case !known:
		case index < 0:
			all = append(all, next)
		default:
			if all[index].Status == next.Status {
				next.LastTransitionTime = all[index].LastTransitionTime
			}
			all[index] = next
		}
	}
	return all
}

// condition is not known while its only issues are pending or very young. It
// then stays as it is, so that a restart or a blip writes nothing.
func condition(conditionType string, issues []health.Issue, now time.Time) (c workload.Condition, known bool) {
	c = workload.Condition{Type: conditionType, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(now)}
	var messages []string
	known = true
	for _, issue := range issues {
		switch {
		case issue.Condition != conditionType:
		case issue.Pending || now.Sub(issue.Since) < settle:
			known = false
		default:
			c.Status, c.Severity, c.Reason = corev1.ConditionFalse, "Error", cmp.Or(c.Reason, issue.Reason)
			messages = append(messages, cmp.Or(issue.Full, issue.Message))
		}
	}
	if extra := len(messages) - maxMessages; extra > 0 {
		messages = append(messages[:maxMessages], fmt.Sprintf("and %d more", extra))
	}
	c.Message = strings.Join(messages, "\n")
	return c, known || len(messages) > 0
}
