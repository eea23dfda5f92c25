package spec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/fate"
	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// patience is how long an ordinary wait may last before the tenant is told of it.
const patience = 5 * time.Second

// waitingFor is a sync that has stopped at something that will announce itself by an event.
type waitingFor struct {
	reason, message string
	// poll is set when the wait can also end without an event.
	poll time.Duration
}

func (w waitingFor) Error() string { return w.message }

var (
	errNotOurs = errors.New("the source is not, or no longer, synced here")
	// errDeleting polls, because a copy that lost our label goes without an event.
	errDeleting    = waitingFor{reason: "Terminating", message: "the cluster is still deleting the copy", poll: patience}
	errPredecessor = waitingFor{reason: "NameInUse", message: "the copy of an earlier object of this name has yet to be deleted; " +
		"if this lasts, the cluster's operator must approve that with `kubectl kcp workload held-deletions`"}
	errRemovalUnconfirmed = waitingFor{reason: "PlacementUnknown", poll: retry.MaxDelay, message: "it is marked for removal from this cluster, " +
		"but its namespace is not, so the copy is left as it is. Remove any annotation deletion.internal.workload.kcp.io/* that was copied onto it"}
	errNamespaceGone = waitingFor{reason: "NamespaceGone", poll: retry.MaxDelay, message: "it has outlived its namespace, " +
		"so kcp does not let the finalizer be removed. If this lasts, create the namespace and delete it again"}
)

// podsStopWithin is how long a foreground deletion may take before the tenant is told of it.
const podsStopWithin = 2 * time.Minute

func awaitsItsPods(copied *kube.Object) bool {
	return len(copied.Finalizers) == 1 && slices.Contains([]string{metav1.FinalizerDeleteDependents, metav1.FinalizerOrphanDependents}, copied.Finalizers[0]) &&
		time.Since(copied.DeletionTimestamp.Time) < podsStopWithin
}

func terminating(copied *kube.Object) waitingFor {
	waiting := errDeleting
	waiting.poll = retry.MaxDelay
	if len(copied.Finalizers) > 0 {
		waiting.message += ", which waits for " + strings.Join(copied.Finalizers, ", ")
	}
	return waiting
}

// fromKCP marks an error, if there is one, as kcp's.
func fromKCP(err error) error {
	if err == nil {
		return nil
	}
	return fate.KCPError{Err: err}
}

func isRefusal(err error) bool { return errors.As(err, new(translate.Refusal)) }

// isLasting reports whether an error from the cluster needs somebody to act.
func isLasting(err error) bool {
	class := retry.Classify(err)
	return class == retry.Forbidden || class == retry.RouteMissing
}

// report publishes the outcome of a sync for the tenant, and returns what the queue should do next.
func (c *Controller) report(ctx context.Context, source upstream.Source, err error) error {
	key := source.Key
	if errors.Is(err, errNotOurs) {
		c.forget(key)
		return nil
	}
	if isRefusal(err) || retry.Classify(err) == retry.Rejected {
		c.hosts.Release(key)
	}
	var waiting waitingFor
	if wait := c.patienceLeft(key, errors.As(err, &waiting)); wait > 0 {
		return retry.Later(min(wait, cmp.Or(waiting.poll, wait)))
	}
	if problem, judged := verdictOn(err); judged {
		if err != nil {
			problem.Message = withholdUnredactable(problem, source, err)
			problem.Message = translate.Message(problem.Message, key, source.Object, c.config.Cluster.Namespace(key.Cluster, key.Namespace))
		}
		// What is wrong with a whole API is logged once, by the health board.
		if c.config.Problems.SetFor(key, source.Generation, problem) && !isLasting(err) && !errors.Is(err, downstream.ErrUninstalled) &&
			!errors.As(err, new(*retry.Parked)) && c.logs.Take(kube.Key{Cluster: key.Cluster}) == 0 {
			klog.FromContext(ctx).Info("Cannot sync an object", "object", key.String(), "reason", problem.Reason, "detail", problem.Message)
		}
	}
	switch {
	case waiting.poll > 0:
		return retry.Later(waiting.poll)
	case errors.Is(err, downstream.ErrNotListed):
		return retry.ErrAwaitsEvent
	case waiting.reason != "", isRefusal(err), errors.Is(err, downstream.ErrUninstalled):
		return nil
	}
	return err
}

// denier finds who has refused a request, in the API server's own words.
var denier = regexp.MustCompile(`admission webhook "[^"]*"|ValidatingAdmissionPolicy '[^']*'`)

// withholdUnredactable keeps back the cluster's words about a Secret whose data is not at hand to be taken out of them.
func withholdUnredactable(problem health.Problem, source upstream.Source, err error) string {
	status, answered := kube.StatusOf(err)
	quotes := answered && (problem.Reason == "Rejected" || problem.Reason == "ClusterError")
	if !quotes || source.Key.Resource != kube.Secrets || source.Whole() {
		return problem.Message
	}
	return fmt.Sprintf("%s answered %d. Its words are withheld, since they may quote the Secret", cmp.Or(denier.FindString(status.Message), "the server"), status.Code)
}

// patienceLeft returns how much longer a key's wait counts as ordinary.
func (c *Controller) patienceLeft(key kube.Key, waiting bool) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !waiting {
		delete(c.waiting, key)
		return 0
	}
	if _, ok := c.waiting[key]; !ok {
		c.waiting[key] = time.Now()
	}
	return patience - time.Since(c.waiting[key])
}

// verdictOn says what an outcome means to the tenant. A passing fault means
// nothing, and the last verdict stands.
func verdictOn(err error) (problem health.Problem, judged bool) {
	var waiting waitingFor
	var parked *retry.Parked
	class := retry.Classify(err)
	_, answered := kube.StatusOf(err)
	switch {
	case err == nil:
		return health.Problem{}, true
	case errors.As(err, &waiting):
		return health.Problem{Reason: waiting.reason, Message: waiting.message}, true
	case errors.As(err, &fate.KCPError{}) && class == retry.Rejected:
		return health.Problem{Reason: "Rejected", Message: "kcp refuses the syncer's finalizer: " + translate.Concise(err)}, true
	case errors.As(err, &fate.KCPError{}):
		return health.Problem{}, false
	case isRefusal(err), class == retry.Rejected:
		return health.Problem{Reason: "Rejected", Message: translate.Concise(err)}, true
	case errors.As(err, &downstream.Occupied{}):
		return health.Problem{Reason: "NameInUse", Message: err.Error()}, true
	case errors.Is(err, downstream.ErrTerminating):
		return health.Problem{Reason: "Terminating", Message: err.Error()}, true
	case errors.Is(err, downstream.ErrUninstalled), class == retry.RouteMissing:
		return health.Problem{
			Reason: "Unsupported", Message: "the cluster does not serve this kind at present; its operator can see why on the SyncTarget",
		}, true
	case class == retry.Forbidden:
		return health.Problem{
			Reason: "SyncerUnauthorized", Message: "the syncer lacks a permission in the cluster; its operator can see which on the SyncTarget",
		}, true
	case class == retry.Failing && errors.As(err, &parked):
		// The cause may be about another object.
		return health.Problem{
			Reason: "ClusterError", Message: "the cluster fails requests for this kind; its operator can see why on the SyncTarget",
		}, true
	case class == retry.Failing && answered:
		return health.Problem{Reason: "ClusterError", Message: err.Error()}, true
	}
	return health.Problem{}, false
}
