// Package warnings tells tenants why a copy that the cluster has accepted does
// not run well: its pods cannot be made, scheduled, pulled or kept running.
package warnings

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const (
	// workers is small because a reconcile makes no request.
	workers = 2
	// rewordInterval spaces the changes that only put the same troubles in other words.
	rewordInterval = time.Minute
	errUnlisted    = retry.Later(time.Second)
)

// Config describes the controller.
type Config struct {
	Sources  *upstream.Sources
	Cluster  *downstream.Cluster
	Children *downstream.Children
	Notices  *downstream.Notices
	Warnings *health.Objects
	// FixedSchemas is true when some of kcp's kinds have no conditions. The Board then stands in for those sources.
	FixedSchemas bool
	Board        *health.Board
	// Deprecated: use FixedSchemas.
	Legacy bool
}

// Controller judges how each copy runs.
type Controller struct {
	config Config
	queue  *retry.Queue
	// pacer slows a warning that comes and goes, as a crash loop's does.
	pacer retry.Pacer

	mu    sync.Mutex
	shown map[kube.Key]shown
}

// shown is a warning that stands.
type shown struct {
	topics string
	at     time.Time
}

// New returns the controller and subscribes it to both sides.
func New(config Config) *Controller {
	c := &Controller{
		config: config, queue: retry.NewQueue("warnings"), shown: map[kube.Key]shown{},
		pacer: retry.Pacer{Backoff: retry.Backoff{First: time.Second, Max: retry.MaxDelay}, Free: 4},
	}
	config.Sources.Subscribe(func(event upstream.Event) {
		if event.Old == nil || event.New == nil || event.Old.UID != event.New.UID {
			c.enqueue(event.Key, event.Priority())
		}
	})
	config.Cluster.Subscribe(func(event downstream.Event) { c.enqueue(event.Key, event.Priority()) })
	config.Children.Subscribe(func(event downstream.Event) {
		if translate.RunsPods(event.Key.Resource) {
			lineage, _ := config.Children.Lineage(event.Key, event.Latest()) // A copy that is not listed yet will announce itself.
			c.enqueueRoot(lineage, event.Priority())
		}
	})
	config.Notices.Subscribe(func(event downstream.Event) {
		c.enqueueRoot(config.Notices.Subject(event.Key, event.Latest()), event.Priority())
	})
	return c
}

// inert reports whether a kind is only data, with nothing to run.
func inert(resource schema.GroupResource) bool {
	return resource == kube.Namespaces || resource == kube.APIBindings || !translate.HasConditions(resource, false)
}

func (c *Controller) enqueue(key kube.Key, priority retry.Priority) {
	if !inert(key.Resource) {
		c.queue.Add(key, priority)
	}
}

func (c *Controller) enqueueRoot(lineage []downstream.Member, priority retry.Priority) {
	if len(lineage) > 0 && !lineage[len(lineage)-1].Loose {
		c.enqueue(lineage[len(lineage)-1].Key, priority)
	}
}

// Run judges until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	c.queue.Run(ctx, workers, c.reconcile)
	for key := range c.shown {
		c.config.Board.Drop(issueID(key))
	}
}

func (c *Controller) reconcile(_ context.Context, key kube.Key) error {
	source, found := c.config.Sources.Get(key)
	if !found {
		c.record(key, summary{})
		c.config.Warnings.Forget(key)
		return nil
	}
	// Judging from half a view would clear each warning at a restart, and write it again.
	if !c.config.Children.Listed() || !c.config.Notices.Listed() {
		return errUnlisted
	}
	copied, err := c.config.Cluster.Copy(key)
	if err != nil && !errors.Is(err, downstream.ErrUninstalled) {
		return errUnlisted
	}
	var verdict summary
	if copied != nil && translate.MadeFrom(copied, source.Object) {
		verdict = summarize(c.gather(key, copied).findings())
		verdict.Message = translate.Message(verdict.Message, key, source.Object, copied.Namespace)
	}
	if wait := c.delay(key, verdict); wait > 0 {
		return retry.Later(wait)
	}
	c.config.Warnings.Set(key, verdict.Problem)
	if verdict.Reason != "" {
		return retry.Later(retry.MaxDelay) // Events expire without a sign.
	}
	return nil
}

func (c *Controller) gather(key kube.Key, copied *kube.Object) family {
	running := slices.DeleteFunc(c.config.Children.Descendants(copied.UID), func(m downstream.Member) bool { return !translate.RunsPods(m.Key.Resource) })
	return family{members: append([]downstream.Member{{Object: copied, Key: key}}, running...), notices: c.config.Notices.About, now: time.Now()}
}

// delay returns how long a verdict must wait. When that is zero, it is recorded as shown.
func (c *Controller) delay(key kube.Key, verdict summary) time.Duration {
	c.mu.Lock()
	last := c.shown[key]
	c.mu.Unlock()
	if verdict.topics == last.topics {
		if verdict.topics == "" {
			return 0
		}
		if wait := rewordInterval - time.Since(last.at); wait > 0 {
			return wait
		}
	} else if wait := c.pacer.Take(key); wait > 0 {
		return wait
	}
	c.record(key, verdict)
	return 0
}

func (c *Controller) record(key kube.Key, verdict summary) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if verdict.topics == "" {
		delete(c.shown, key)
		c.config.Board.Drop(issueID(key))
		return
	}
	c.shown[key] = shown{topics: verdict.topics, at: time.Now()}
	if (c.config.FixedSchemas || c.config.Legacy) && !translate.HasConditions(key.Resource, true) {
		c.config.Board.Set(issueID(key), health.Issue{
			Condition: workload.ConditionObjectsSynced, Reason: "ObjectsUnhealthy", Routine: true,
			Topic: "warnings", Message: key.String() + ": " + verdict.Message,
		})
	}
}

func issueID(key kube.Key) string { return "warning about " + key.String() }
