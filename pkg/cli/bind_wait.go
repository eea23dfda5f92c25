package cli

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

	"github.com/syncer/syncer/pkg/apis/workload"
)

// bound is what bind has made, and waits for.
type bound struct {
	location string
	bindings []string
	// placement is empty on current kcp.
	placement string
	// wholeOffer is true if the bindings cover all that the location offers.
	wholeOffer bool
	// growing is true if a binding's export is one that syncers fill.
	growing bool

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
func (b *bound) usable(ctx context.Context, w *workspace) (resources []string, missing string, err error) {
	for _, name := range b.bindings {
		binding, err := w.bindings().get(ctx, name)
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
		return nil, fmt.Sprintf("%s to offer an API; its operator can check the syncers with `%s list`", b.location, commandName), nil
	}
	if missing, err := b.placementProblem(ctx, w); missing != "" || err != nil {
		return nil, missing, err
	}
	resources = sortedSet(resources)
	var offered []string
	if b.wholeOffer {
		offered = w.offeredResources(w.targetsOf(ctx, b.location))
	}
	if b.growing && len(offered) == 0 && !b.settled(resources, time.Now()) {
		return nil, "any further APIs of " + b.location, nil
	}
	missing, err = w.unservedResources(ctx, sortedSet(resources, offered))
	return resources, missing, err
}

func bindingProblem(binding *apiBinding) string {
	for _, c := range binding.Status.Conditions {
		if c.Status == corev1.ConditionFalse {
			return fmt.Sprintf("APIBinding %s: %s", binding.Name, describe(c))
		}
	}
	if binding.Status.Phase != "Bound" {
		return "kcp to bind APIBinding " + binding.Name
	}
	return ""
}

func (b *bound) placementProblem(ctx context.Context, w *workspace) (string, error) {
	if b.placement == "" {
		return "", nil
	}
	p, err := w.placements().get(ctx, b.placement)
	if err != nil {
		return "", err
	}
	for _, wanted := range []string{"Ready", "Scheduled"} {
		i := slices.IndexFunc(p.Status.Conditions, func(c workload.Condition) bool { return c.Type == wanted })
		if i < 0 {
			return "kcp to schedule Placement " + p.Name, nil
		}
		if c := p.Status.Conditions[i]; c.Status != corev1.ConditionTrue {
			return fmt.Sprintf("Placement %s: %s", p.Name, describe(c)), nil
		}
	}
	return "", nil
}

// targetsOf returns a location's targets, or none if we may not read them, as most tenants may not.
func (w *workspace) targetsOf(ctx context.Context, location string) []*workload.SyncTarget {
	other, err := w.at(w.server + "/clusters/" + location)
	if err != nil {
		return nil
	}
	targets, _ := other.targets().list(ctx)
	return targets
}

// offeredResources returns what every target was told to sync and none reports
// trouble with. A new syncer's APIs appear one by one; these say when all are there.
func (f flavour) offeredResources(targets []*workload.SyncTarget) []string {
	var offered []string
	for i, target := range targets {
		s, _ := f.settingsOf(target) // Damaged settings offer nothing.
		if i == 0 {
			offered = slices.Clone(s.Resources)
		}
		offered = slices.DeleteFunc(offered, func(resource string) bool {
			return !slices.Contains(s.Resources, resource) || reportsTrouble(target, schema.ParseGroupResource(resource))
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
func (w *workspace) unservedResources(ctx context.Context, resources []string) (string, error) {
	served, err := w.resources(ctx)
	if served == nil {
		return "", err
	}
	var unserved []string
	for _, name := range resources {
		resource, listed := served[schema.ParseGroupResource(name)]
		if !listed || !w.answers(ctx, resource) {
			unserved = append(unserved, name)
		}
	}
	if len(unserved) > 0 {
		return "kcp to serve " + strings.Join(unserved, ", "), nil
	}
	return "", nil
}

// answers tries a listed resource, since discovery can be ahead of its storage.
func (w *workspace) answers(ctx context.Context, resource metav1.APIResource) bool {
	_, err := w.dynamic.Resource(versioned(resource)).List(ctx, metav1.ListOptions{Limit: 1})
	return err == nil || apierrors.IsForbidden(err)
}

func versioned(resource metav1.APIResource) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: resource.Group, Version: resource.Version, Resource: resource.Name}
}
