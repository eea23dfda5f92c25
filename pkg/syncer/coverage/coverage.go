// Package coverage records on the SyncTarget which of the location's APIs this
// cluster serves, so that the placer sends it no namespace that needs another.
// It runs on current kcp only: v0.11 writes that list itself.
package coverage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/apiimporter"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/target"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const (
	interval = 500 * time.Millisecond
	// settle is how long an API must fail to be worth a write.
	settle = 3 * time.Second
)

// Config describes a Recorder.
type Config struct {
	Sources  *upstream.Sources
	Upstream upstream.Upstream
	Cluster  *downstream.Cluster
	Target   *target.Monitor
	Board    *health.Board
	Offer    func() *apiimporter.Offer
	// Finalizer is this target's.
	Finalizer string
}

// Recorder keeps status.syncedResources and the condition APIsCompatible.
type Recorder struct {
	config Config
	issues *health.Group
	// failing holds since when each API has not been accepted.
	failing map[schema.GroupResource]time.Time
}

var unknown = health.Issue{Condition: workload.ConditionAPIsCompatible, Pending: true}

// New returns a recorder whose condition is unknown until it has run.
func New(config Config) *Recorder {
	r := &Recorder{config: config, issues: config.Board.Group("coverage of"), failing: map[schema.GroupResource]time.Time{}}
	r.issues.Replace(map[string]health.Issue{"APIs": unknown})
	return r
}

// NeverServed reports whether the target's record shows no sign that it takes a kind.
func NeverServed(t *workload.SyncTarget, resource schema.GroupResource) bool {
	state := t.ResourceState(resource)
	return state == "" || state == workload.ResourceIncompatible
}

// Dropped reports whether a kind is no longer offered, and has no source that
// we hold. The finalizer comes first and leaves last, so any copy that is left
// has no source, and is the operator's to remove.
func (r *Recorder) Dropped(resource schema.GroupResource) bool {
	offer := r.config.Offer()
	if offer == nil || offer.Partial || slices.Contains(offer.Served, resource) || !r.config.Sources.Settled() {
		return false
	}
	return !slices.ContainsFunc(r.config.Sources.List(resource, "", ""), func(source upstream.Source) bool {
		return source.HasFinalizer(r.config.Finalizer)
	})
}

// Run records until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	defer r.issues.Drop()
	for failures, delay := 0, interval; retry.Sleep(ctx, delay); {
		current := r.config.Target.Current()
		resources := r.survey(current, time.Now())
		delay = interval
		if len(resources) == 0 || slices.EqualFunc(resources, current.Status.SyncedResources, sameState) {
			continue
		}
		if err := r.config.Target.SetResources(ctx, resources); err != nil {
			failures++
			delay = retry.Backoff{First: time.Second, Max: retry.MaxDelay}.Delay(failures, err)
		} else {
			failures = 0
		}
	}
}

func sameState(a, b workload.SyncedResource) bool {
	return a.GroupResource() == b.GroupResource() && a.State == b.State
}

// survey keeps the stored state of an API that it cannot judge yet, so that a restart writes nothing.
func (r *Recorder) survey(current *workload.SyncTarget, now time.Time) (resources []workload.SyncedResource) {
	exported := slices.DeleteFunc(r.config.Sources.CopiedResources(), func(resource schema.GroupResource) bool {
		return !r.config.Upstream.Finalizes(resource)
	})
	slices.SortFunc(exported, func(a, b schema.GroupResource) int { return strings.Compare(a.String(), b.String()) })
	issues := map[string]health.Issue{}
	if len(exported) == 0 {
		issues["APIs"] = unknown
	}
	for _, resource := range exported {
		state, why := judge(resource, r.config.Cluster.Serves(resource), r.config.Offer())
		if !r.lasting(resource, state, now) {
			state, issues[resource.String()] = current.ResourceState(resource), unknown
		} else if state != workload.ResourceAccepted {
			issues[resource.String()] = health.Issue{
				Condition: workload.ConditionAPIsCompatible, Reason: "NotServed", Routine: true, Topic: "APIs that are " + state,
				Message: fmt.Sprintf("no namespace that needs %s is placed here: %s", resource, why),
			}
		}
		if state != "" {
			resources = append(resources, workload.SyncedResource{Group: resource.Group, Resource: resource.Resource, State: state})
		}
	}
	r.issues.Replace(issues)
	return resources
}

func (r *Recorder) lasting(resource schema.GroupResource, state string, now time.Time) bool {
	if state == "" || state == workload.ResourceAccepted {
		delete(r.failing, resource)
		return state != ""
	}
	if _, ok := r.failing[resource]; !ok {
		r.failing[resource] = now
	}
	return now.Sub(r.failing[resource]) >= settle
}

// judge returns no state while it is too early to tell. Only Incompatible moves
// namespaces away, so a failure that may pass is never more than Pending.
func judge(resource schema.GroupResource, watch error, offer *apiimporter.Offer) (state, why string) {
	const lacking = "the cluster lacks it, or the syncer was not given it. Install it, name it in `kubectl kcp workload sync --resources`, and apply the manifest"
	switch {
	case errors.Is(watch, downstream.ErrUninstalled):
		return workload.ResourceIncompatible, lacking
	case offer == nil || errors.Is(watch, downstream.ErrNotListed):
		return "", ""
	case watch != nil:
		return workload.ResourcePending, "it cannot be watched in the cluster; the other conditions say why"
	case slices.Contains(offer.Served, resource):
		return workload.ResourceAccepted, ""
	case offer.Partial:
		return workload.ResourcePending, "its discovery fails; the condition " + workload.ConditionAPIsImported + " says why"
	}
	return workload.ResourceIncompatible, lacking
}
