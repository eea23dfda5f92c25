package dns

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/collection"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

func (p *Provisioner) process(ctx context.Context, key kube.Key) error {
	if key.Name == everyResolver {
		p.watchesChanged()
		return nil
	}
	err := p.reconcile(ctx, key.Name)
	if apierrors.IsNotFound(err) && p.roleIsNew(key.Name) {
		err = retry.Later(roleLag / 20)
	}
	switch {
	case ctx.Err() != nil:
	case errors.As(err, new(retry.Later)):
		p.health.set(key.Name, nil)
	default:
		p.health.set(key.Name, err)
	}
	return err
}

// roleLag is how long the cluster gets to learn of a new Role. Until it has, it answers the binding with "not found".
const roleLag = 5 * time.Second

func (p *Provisioner) roleIsNew(name string) bool {
	role := p.roles.get(name)
	return role != nil && time.Since(role.CreationTimestamp.Time).Abs() < roleLag
}

// combine returns one error for the failures of a resolver's objects. A key can be
// parked behind only one of them, and would then miss that another has ended.
func combine(failures []error) error {
	failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil })
	if len(failures) > 1 {
		for i, err := range failures {
			failures[i] = unparked(err)
		}
	}
	return errors.Join(failures...)
}

// unparked returns an error that a queue retries by itself.
func unparked(err error) error {
	if parked, ok := errors.AsType[*retry.Parked](err); ok {
		return fmt.Errorf("%s for DNS: %w", parked.Scope, parked.Cause)
	}
	return err
}

// watchesChanged reports the first watch that fails, and takes up the work that was waiting for one.
func (p *Provisioner) watchesChanged() {
	var failure error
	for _, part := range p.parts {
		if err := part.watchErr(); failure == nil && !errors.Is(err, collection.ErrNotListed) {
			failure = err
		}
	}
	p.health.set(everyResolver, failure)
	p.enqueue(p.shared)
	p.mu.Lock()
	defer p.mu.Unlock()
	for name := range p.workspaces {
		p.enqueue(name)
	}
}

func (p *Provisioner) reconcile(ctx context.Context, name string) error {
	if name == p.shared {
		return p.reconcileShared(ctx)
	}
	exists := p.exists(name)
	p.mu.Lock()
	w := p.workspaces[name]
	if w == nil {
		p.mu.Unlock()
		return nil
	}
	// A resolver from before a restart, or from the stock syncer, has pods that rely on it.
	w.wanted = w.wanted || exists && !w.released
	wanted, released := w.wanted, w.released
	p.mu.Unlock()
	switch {
	case released:
		return p.remove(ctx, name, w)
	case wanted:
		return p.ensure(ctx, name, w)
	}
	return nil
}

// exists ignores the policies. The stock RBAC cannot delete them, and they do not say which address the pods hold.
func (p *Provisioner) exists(name string) bool {
	return slices.ContainsFunc(p.parts, func(part part) bool { return part != p.policies && part.exists(name) })
}

func (p *Provisioner) ensure(ctx context.Context, name string, w *workspace) error {
	if err := p.ensurePort(name, w); err != nil {
		return err
	}
	var failures []error
	if p.services.watchErr() == nil {
		_, err := p.address(ctx, name, w)
		failures = append(failures, err)
	}
	// The cache may load at any moment, so all that follows goes by one look at it.
	b, parts, service := p.blueprint(name, w), p.parts, p.services.get(name)
	if p.config.Shared {
		b.ownPod, parts = p.keepsOwnPod(name, service, w), []part{p.portPolicies, p.configMaps, p.services}
	}
	// Only address creates the Service.
	parts = slices.DeleteFunc(slices.Clone(parts), func(part part) bool { return part == p.services && service == nil })
	switch err := combine(append(failures, ensureAll(ctx, parts, b)...)); {
	case err != nil || p.services.watchErr() != nil:
		return err
	case service == nil:
		return retry.Later(attemptLifetime) // The cache never shows a Service that is deleted as soon as it is made.
	case p.config.Shared:
		return p.retireOwnPod(ctx, b, w)
	}
	return nil
}

// ensureAll sends nothing for a kind whose watch fails, so an outage costs no request per workspace.
func ensureAll(ctx context.Context, parts []part, b blueprint) (failures []error) {
	for _, part := range parts {
		if part.watchErr() == nil {
			failures = append(failures, part.ensure(ctx, b))
		}
	}
	return failures
}

// removeAll also reports whether the caches show everything gone.
func (p *Provisioner) removeAll(ctx context.Context, parts []part, name string) (gone bool, err error) {
	var failures []error
	gone = true
	for _, part := range slices.Backward(parts) {
		gone = gone && (part == p.policies || part.watchErr() == nil && !part.exists(name))
		if part.watchErr() != nil {
			continue
		}
		if err := part.remove(ctx, name); part != p.policies || !apierrors.IsForbidden(err) {
			failures = append(failures, err)
		}
	}
	return gone, combine(failures)
}

// remove forgets the workspace once the caches show its objects gone.
func (p *Provisioner) remove(ctx context.Context, name string, w *workspace) error {
	parts := p.parts
	if p.config.MayPatchPolicies {
		parts = append(slices.Clone(parts), p.portPolicies)
	}
	if gone, err := p.removeAll(ctx, parts, name); err != nil || !gone {
		return err
	}
	return p.forget(name, w)
}

// forget waits out a Service that was created a moment ago, which the cache may not show yet.
func (p *Provisioner) forget(name string, w *workspace) error {
	select {
	case w.asking <- struct{}{}:
		defer func() { <-w.asking }()
		if time.Since(w.last.at) >= attemptLifetime {
			p.mu.Lock()
			defer p.mu.Unlock()
			if w.released {
				delete(p.workspaces, name)
				p.ports.release(name)
			}
			return nil
		}
	default:
	}
	return retry.Later(attemptLifetime)
}

// health sums up the failures of all resolvers.
type health struct {
	report func(error)

	mu       sync.Mutex
	failures map[string]error
	// reported is the message last given to report.
	reported *string
}

// of returns a failure in a form that no caller can mistake for its own.
func (h *health) of(name string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return unparked(h.failures[name])
}

func (h *health) set(name string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if delete(h.failures, name); err != nil {
		h.failures[name] = err
	}
	var first error
	message := ""
	if len(h.failures) > 0 {
		first = h.failures[slices.Min(slices.Collect(maps.Keys(h.failures)))]
		message = first.Error()
	}
	if h.report != nil && (h.reported == nil || *h.reported != message) {
		h.reported = &message
		h.report(first)
	}
}
