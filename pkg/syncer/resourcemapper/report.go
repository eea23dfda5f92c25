package resourcemapper

import (
	"fmt"
	"time"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// A reporter is told of each failure of a parked scope, and with a nil error of its end. Calls never overlap.
type reporter func(retry.Scope, error)

func showOn(board *health.Board, side string) reporter {
	return func(scope retry.Scope, err error) {
		id := fmt.Sprintf("%s at %s", scope, scope.Server)
		if err == nil {
			board.Resolve(id)
			return
		}
		board.Set(id, scopeIssue(side, scope, err))
	}
}

// bindingLag is how long kcp may go on refusing us a workspace whose objects it already shows, because its tenant has only just bound.
const bindingLag = 5 * time.Second

// pastBindingLag passes a refusal on only once it has lasted longer than that.
func pastBindingLag(report reporter) reporter {
	refused := map[retry.Scope]time.Time{}
	return func(scope retry.Scope, err error) {
		if retry.Classify(err) != retry.Forbidden {
			delete(refused, scope)
			report(scope, err)
		} else if since, again := refused[scope]; !again {
			refused[scope] = time.Now()
		} else if time.Since(since) > bindingLag {
			report(scope, err)
		}
	}
}

func scopeIssue(side string, scope retry.Scope, err error) health.Issue {
	class := retry.Classify(err)
	issue := health.Issue{
		Condition: workload.ConditionSyncing, Reason: string(class),
		Message: fmt.Sprintf("cannot %s (%s): %s", scope, side, summarize(scope, err)),
		Topic:   fmt.Sprintf("%s %s: %s", side, scope.Resource, class),
	}
	if class.AffectsServer() {
		issue.Topic, issue.Unready = retry.Topic(scope.Server, class), class != retry.Throttled
	}
	if side == Downstream && class == retry.Forbidden {
		issue.Condition, issue.Reason = workload.ConditionAuthorized, "SyncerUnauthorized"
	}
	return issue
}

// summarize withholds a server error about a Secret, which could quote its data.
func summarize(scope retry.Scope, err error) string {
	if status, ok := kube.StatusOf(err); ok && scope.Resource == kube.Secrets && retry.Classify(err) == retry.Failing {
		return fmt.Sprintf("the server answered %d", status.Code)
	}
	return err.Error()
}
