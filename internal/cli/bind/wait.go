package bind

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/internal/cli/capability"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/syncsettings"
	"github.com/syncer/syncer/internal/cli/terminal"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// bound is what bind has made, and waits for.
type bound struct {
	location string
	bindings []string
	// placementName is empty where there are no Placements.
	placementName string
	// wholeOffer is true if the bindings cover all that the location offers.
	wholeOffer bool
	// growing is true if a binding's export is one that syncers fill.
	growing bool

	// webhooks is true once the tenant has let the location reach their webhooks.
	webhooks bool
	// apiServicesErr is why that API could not be added.
	apiServicesErr error
	// seen is the latest list of bound resources, and since when it has been so.
	seen  []string
	since time.Time
}

// settleTime is how long the bound resources must stay the same when we cannot
// learn which ones to expect.
const settleTime = 2 * time.Second

func (b *bound) settled(resources []string, now time.Time) bool {
	if !slices.Equal(resources, b.seen) {
		b.seen, b.since = resources, now
	}
	return now.Sub(b.since) >= settleTime
}

// usable returns the bound resources, or what is still missing.
func (b *bound) usable(ctx context.Context, w *kcp.Workspace) (resources []string, missing string, err error) {
	for _, name := range b.bindings {
		binding, err := w.Bindings().Get(ctx, name)
		if err != nil {
			return nil, "", err
		}
		if missing := bindingProblem(binding); missing != "" {
			return nil, missing, nil
		}
		for _, resource := range binding.Status.BoundResources {
			resources = append(resources, schema.GroupResource(resource).String())
		}
	}
	if len(resources) == 0 {
		return nil, fmt.Sprintf("%s to offer an API; its operator can check the syncers with `%s list`", b.location, terminal.CommandName), nil
	}
	if missing, err := b.placementProblem(ctx, w); missing != "" || err != nil {
		return nil, missing, err
	}
	resources = sets.List(sets.New(resources...))
	var offered []string
	if b.wholeOffer {
		offered = offeredResources(w.Can, w.TargetsOf(ctx, b.location))
	}
	if b.growing && len(offered) == 0 && !b.settled(resources, time.Now()) {
		return nil, "any further APIs of " + b.location, nil
	}
	missing, err = unservedResources(ctx, w, sets.List(sets.New(slices.Concat(resources, offered)...)))
	return resources, missing, err
}

func bindingProblem(binding *kcp.APIBinding) string {
	for _, c := range binding.Status.Conditions {
		// Since kcp v0.31 a binding that works can have a condition that only warns.
		if c.Status == corev1.ConditionFalse && (c.Severity != "Warning" || binding.Status.Phase != "Bound") {
			return fmt.Sprintf("APIBinding %s: %s", binding.Name, terminal.Describe(c))
		}
	}
	if binding.Status.Phase != "Bound" {
		return "kcp to bind APIBinding " + binding.Name
	}
	return ""
}

func (b *bound) placementProblem(ctx context.Context, w *kcp.Workspace) (string, error) {
	if b.placementName == "" {
		return "", nil
	}
	p, err := w.Placements().Get(ctx, b.placementName)
	if err != nil {
		return "", err
	}
	for _, wanted := range []string{"Ready", "Scheduled"} {
		i := slices.IndexFunc(p.Status.Conditions, func(c workload.Condition) bool { return c.Type == wanted })
		if i < 0 {
			return "kcp to schedule Placement " + p.Name, nil
		}
		if c := p.Status.Conditions[i]; c.Status != corev1.ConditionTrue {
			return fmt.Sprintf("Placement %s: %s", p.Name, terminal.Describe(c)), nil
		}
	}
	return "", nil
}

// offeredResources returns what every target was told to sync and none reports
// trouble with. A new syncer's APIs appear one by one; these say when all are there.
func offeredResources(can capability.Set, targets []*workload.SyncTarget) []string {
	var offered []string
	for i, target := range targets {
		s, err := syncsettings.Of(can, target)
		if err != nil || !syncsettings.Recorded(target) {
			return nil // The defaults may be more than it offers.
		}
		if i == 0 {
			offered = slices.Concat(s.Resources, s.Shown)
		}
		offered = slices.DeleteFunc(offered, func(resource string) bool {
			return !slices.Contains(slices.Concat(s.Resources, s.Shown), resource) || reportsTrouble(target, schema.ParseGroupResource(resource))
		})
	}
	return offered
}

func reportsTrouble(target *workload.SyncTarget, resource schema.GroupResource) bool {
	return slices.ContainsFunc([]string{workload.ConditionAPIsImported, workload.ConditionAPIsExported}, func(conditionType string) bool {
		c := target.Condition(conditionType)
		return c.Status == corev1.ConditionFalse && strings.Contains(c.Message, resource.Resource)
	})
}

// unservedResources names the resources that kubectl could not use yet.
func unservedResources(ctx context.Context, w *kcp.Workspace, resources []string) (string, error) {
	served, err := w.Resources(ctx)
	if served == nil {
		return "", err
	}
	var unserved []string
	for _, name := range resources {
		resource, listed := served[schema.ParseGroupResource(name)]
		if !listed || !answers(ctx, w, resource) {
			unserved = append(unserved, name)
		}
	}
	if len(unserved) > 0 {
		return "kcp to serve " + strings.Join(unserved, ", "), nil
	}
	return "", nil
}

// answers tries a listed resource, since discovery can be ahead of its storage.
func answers(ctx context.Context, w *kcp.Workspace, resource metav1.APIResource) bool {
	_, err := w.Dynamic.Resource(remote.Versioned(resource)).List(ctx, metav1.ListOptions{Limit: 1})
	return err == nil || apierrors.IsForbidden(err)
}
