// Package status shows on each source what became of it: its copy's status,
// the values that the cluster allocated, and what is wrong.
package status

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Config describes the controller.
type Config struct {
	Sources   *upstream.Sources
	Upstream  upstream.Upstream
	Cluster   *downstream.Cluster
	Finalizer string
	// Children may be nil.
	Children *downstream.Children
	// Problems are about applying a source, and Warnings about running it.
	Problems, Warnings *health.Objects
	// Refused gets the sources whose status kcp does not take.
	Refused *health.Objects
	Workers int
}

// Controller syncs status up.
type Controller struct {
	config Config
	kcp    generation.Generation
	queue  *retry.Queue
	// pacer folds a flapping status into few writes.
	pacer retry.Pacer

	mu sync.Mutex
	// settled remembers a write whose result still differs from what we sent,
	// because kcp prunes, defaults or refuses a field. It is not sent again.
	settled map[write][sha256.Size]byte
}

type write struct {
	key    kube.Key
	status bool
}

// New returns the controller and subscribes it to both sides.
func New(config Config) *Controller {
	c := &Controller{
		config: config, kcp: generation.Of(config.Upstream), queue: retry.NewQueue("status"), settled: map[write][sha256.Size]byte{},
		pacer: retry.Pacer{Backoff: retry.Backoff{First: 100 * time.Millisecond, Max: time.Second}, Free: 3},
	}
	config.Sources.Subscribe(func(event upstream.Event) { c.enqueue(event.Key, event.Priority()) })
	config.Cluster.Subscribe(c.copyChanged)
	config.Problems.Changed = c.verdictChanged(config.Problems)
	config.Warnings.Changed = c.verdictChanged(config.Warnings)
	return c
}

// opening is how long a new workload's status is left to settle. Its controller
// writes several in the first moments, none of which tells a tenant anything.
const opening = 500 * time.Millisecond

func (c *Controller) copyChanged(event downstream.Event) {
	if !event.Listed && translate.RunsPods(event.Key.Resource) && (event.Old == nil || len(event.Old.Raw("status")) <= len("{}")) {
		c.pacer.Hold(event.Key, opening)
	}
	c.enqueue(event.Key, event.Priority())
}

func (c *Controller) verdictChanged(verdicts *health.Objects) func(kube.Key) {
	return func(key kube.Key) {
		if verdict := verdicts.Get(key); verdict != nil && verdict.Reason != "" {
			c.enqueue(key, retry.Fresh)
		} else {
			c.enqueue(key, retry.Backlog)
		}
	}
}

func (c *Controller) enqueue(key kube.Key, priority retry.Priority) {
	if c.config.Sources.Copied(key.Resource) && (!slices.Contains(statusless, key.Resource) || c.needsAnnotating(key)) {
		c.queue.Add(key, priority)
	}
}

// needsAnnotating is for a source without a status, which most are. It has only a problem to show, or to stop showing.
func (c *Controller) needsAnnotating(key kube.Key) bool {
	if !c.kcp.Capabilities().WriteBack {
		return false
	}
	source, found := c.config.Sources.Get(key)
	if !found {
		return true // Whatever is remembered of it must go.
	}
	problem := c.config.Problems.Get(key)
	return problem != nil && problem.Message != "" || source.Annotations[workload.AnnotationError] != ""
}

// Run syncs until ctx ends.
func (c *Controller) Run(ctx context.Context) { c.queue.Run(ctx, c.config.Workers, c.reconcile) }

func (c *Controller) reconcile(ctx context.Context, key kube.Key) error {
	source, ok := c.config.Sources.Get(key)
	if !ok {
		c.remember(write{key, true}, nil)
		c.remember(write{key, false}, nil)
		c.config.Refused.Forget(key)
		return nil
	}
	report, ok := c.report(source)
	if !ok {
		return nil
	}
	var later error
	report.Adopter, later = c.adopter(source, report.Copy)
	// A write-back raises the generation, so it goes first and spares the status a second write.
	var writeBackErr error
	abridged := source.Abridged
	if c.kcp.Capabilities().WriteBack {
		source, writeBackErr = c.writeBack(ctx, source, report)
		report.Source = source.Object
	}
	if slices.Contains(statusless, key.Resource) || abridged {
		return writeBackErr
	}
	statusErr := c.syncStatus(ctx, source, report)
	c.noteRefusal(ctx, key, statusErr)
	return cmp.Or(statusErr, writeBackErr, later)
}

var statusless = []schema.GroupResource{kube.ConfigMaps, kube.Secrets, kube.ServiceAccounts, kube.LimitRanges}

// report gathers what a source should show, if it is ours to write to.
func (c *Controller) report(source upstream.Source) (translate.Report, bool) {
	key := source.Key
	report := translate.Report{
		Key: key, Source: source.Object, Now: time.Now(), FixedSchemas: c.kcp.Capabilities().FixedSchemas,
		Warning: c.config.Warnings.Get(key), Names: c.config.Cluster,
	}
	report.Problem, report.Judged = c.config.Problems.GetFor(key)
	if c.config.Upstream.Finalizes(key.Resource) && !source.HasFinalizer(c.config.Finalizer) {
		return report, false
	}
	switch state := c.config.Upstream.State(source); {
	case state == upstream.Active:
		if copied, _ := c.config.Cluster.Copy(key); copied != nil && translate.StampOf(copied).UID == source.UID {
			report.Copy = copied
		}
		return report, true
	case state == upstream.Deleting, state == upstream.Blind, state == upstream.Removed && c.kcp.Capabilities().StatusPerTarget:
		// Only say what holds it up. Where targets share one status, a removed source is another's to write to.
		return report, report.Problem != nil && report.Problem.Reason != ""
	}
	return report, false
}

func (c *Controller) syncStatus(ctx context.Context, source upstream.Source, report translate.Report) error {
	if report.Copy != nil && source.Key.Resource == kube.Pods {
		// The copy's event brings us back. If the cluster refuses, the status below undoes the tenant's write.
		if gates := translate.Gates(kube.Field[kube.Map](source.Object, "spec"), source.Object, report.Copy); len(gates) > 0 {
			err := c.config.Cluster.SetGates(ctx, downstream.Member{Object: report.Copy, Key: source.Key}, gates)
			if class := retry.Classify(err); class != retry.Forbidden && class != retry.Rejected {
				return err
			}
		}
	}
	patch := report.StatusPatch()
	if len(patch) == 0 || c.isSettled(write{source.Key, true}, source, patch) {
		return nil
	}
	if c.aheadOfMirrors(report) {
		return retry.Later(mirrorPoll)
	}
	if wait := c.pacer.Take(source.Key); wait > 0 {
		return retry.Later(wait)
	}
	written, err := c.kcp.WriteStatus(ctx, source, patch)
	if retry.Classify(err) == retry.Rejected {
		written, err = c.retryPlain(ctx, source, report, err)
	}
	if err != nil {
		return err
	}
	report.Source = written.Object
	c.remember(write{source.Key, true}, fingerprint(written, report.StatusPatch()))
	return nil
}

// retryPlain leaves out our own conditions, which a custom resource's schema may not allow.
func (c *Controller) retryPlain(
	ctx context.Context, source upstream.Source, report translate.Report, cause error,
) (upstream.Source, error) {
	full := report.StatusPatch()
	report.Problem, report.Warning = &health.Problem{}, &health.Problem{}
	switch plain := report.StatusPatch(); {
	case len(plain) == 0:
		return source, nil
	case reflect.DeepEqual(plain, full):
		return source, cause
	default:
		return c.kcp.WriteStatus(ctx, source, plain)
	}
}

// noteRefusal tells the operator of a status that does not fit kcp's schema, since the source cannot show it.
func (c *Controller) noteRefusal(ctx context.Context, key kube.Key, err error) {
	if retry.Classify(err) != retry.Rejected {
		c.config.Refused.Forget(key)
	} else if c.config.Refused.Set(key, health.Problem{Reason: "StatusRejected", Message: "kcp refuses its status: " + err.Error()}) {
		klog.FromContext(ctx).Error(err, "kcp refuses an object's status", "object", key.String())
	}
}

// writeBack returns the source as it then is.
func (c *Controller) writeBack(ctx context.Context, source upstream.Source, report translate.Report) (upstream.Source, error) {
	patch := report.WriteBack()
	if patch == nil || c.isSettled(write{source.Key, false}, source, patch) {
		return source, nil
	}
	written, err := source.Patch(ctx, patch)
	if retry.Classify(err) == retry.Rejected {
		// For one, the object may have no room for another annotation. The SyncTarget still names it.
		written, err = source, nil
	}
	if err != nil {
		return source, err
	}
	report.Source = written.Object
	c.remember(write{source.Key, false}, fingerprint(written, report.WriteBack()))
	return written, nil
}

// fingerprint identifies a patch to a source in one status. It is nil for an empty patch.
func fingerprint(source upstream.Source, patch kube.Map) *[sha256.Size]byte {
	if len(patch) == 0 {
		return nil
	}
	data, _ := json.Marshal(patch) // It was decoded from JSON.
	sum := sha256.Sum256(slices.Concat(data, []byte(source.UID), source.Raw("status")))
	return &sum
}

func (c *Controller) isSettled(w write, source upstream.Source, patch kube.Map) bool {
	c.mu.Lock()
	last, ok := c.settled[w]
	c.mu.Unlock()
	return ok && last == *fingerprint(source, patch)
}

func (c *Controller) remember(w write, leftover *[sha256.Size]byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if leftover == nil {
		delete(c.settled, w)
	} else {
		c.settled[w] = *leftover
	}
}
