package dns

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/netpolicy"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// This file keeps the shared resolver, and hands it the workspaces that have had a pod of their own.
// Their Service stays, and with it the address that running pods hold.

// pauses are the waits of a handover.
type pauses struct {
	// opening lets the shared resolver open a port, and the nodes enforce its policy, before a Service leads there.
	opening time.Duration
	// closing lets the nodes learn of that before the old pod goes.
	closing time.Duration
}

// handover says since when a workspace's port has been offered, and since when its Service has led there. A restart only makes both waits longer.
type handover struct{ offered, switched time.Time }

func (p *Provisioner) reconcileShared(ctx context.Context) error {
	if !p.config.Shared {
		_, err := p.removeAll(ctx, p.pod, p.shared)
		return err
	}
	b := blueprint{name: p.shared, shared: p.shared, namespace: p.config.Namespace, image: p.config.Image}
	if err := combine(ensureAll(ctx, p.pod, b)); err != nil {
		return err
	}
	for _, c := range p.sharedStatus().Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue || c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse {
			if time.Since(c.LastTransitionTime.Time).Abs() < retry.MaxDelay {
				return retry.Later(retry.MaxDelay) // The first pods can be refused because their account is only just being made.
			}
			return fmt.Errorf("the pods of Deployment %s/%s do not start: %s", b.namespace, b.name, c.Message)
		}
	}
	return nil
}

func (p *Provisioner) sharedStatus() appsv1.DeploymentStatus {
	if deployment := p.deployments.get(p.shared); deployment != nil {
		return kube.Field[appsv1.DeploymentStatus](deployment, "status")
	}
	return appsv1.DeploymentStatus{}
}

// isOpen reports whether the shared resolver has been told of a workspace's port, and the port has its policy.
func (p *Provisioner) isOpen(name string) bool {
	records := func(object *kube.Object) bool { return object != nil && portOf(object, p.shared) == p.ports.of(name) }
	return records(p.configMaps.get(name)) && records(p.portPolicies.get(name))
}

func (p *Provisioner) canTakeOver(name string) bool {
	return p.isOpen(name) && p.sharedStatus().AvailableReplicas > 0
}

// keepsOwnPod reports whether a workspace's Service must lead to its own pod for now. It is led back if the shared resolver fails.
func (p *Provisioner) keepsOwnPod(name string, service *kube.Object, w *workspace) bool {
	switched := service == nil || kube.Field[corev1.ServiceSpec](service, "spec").Selector["app"] == p.shared
	switch offered := w.handover.offered; {
	case p.deployments.watchErr() != nil:
		return !switched
	case !p.deployments.exists(name):
		return false
	default:
		return !p.canTakeOver(name) || !switched && (offered.IsZero() || time.Since(offered) < p.pauses.opening)
	}
}

// retireOwnPod takes the handover a step further. Its waits cost no request.
func (p *Provisioner) retireOwnPod(ctx context.Context, b blueprint, w *workspace) error {
	switch h := &w.handover; {
	case b.ownPod && (!p.canTakeOver(b.name) || p.config.PoliciesCurrent != nil && !p.config.PoliciesCurrent(ctx, w.cluster)):
		*h = handover{}
		return retry.Later(p.pauses.opening)
	case b.ownPod:
		*h = handover{offered: cmp.Or(h.offered, time.Now())}
		return retry.Later(p.pauses.opening)
	case p.deployments.watchErr() != nil:
		return nil // Its end brings the workspace back.
	case p.deployments.exists(b.name):
		if h.switched = cmp.Or(h.switched, time.Now()); time.Since(h.switched) < p.pauses.closing {
			return retry.Later(p.pauses.opening)
		}
	case !h.switched.IsZero():
		*h = handover{}
		p.resolversChanged(w)
	}
	_, err := p.removeAll(ctx, p.pod, b.name)
	return err
}

func (p *Provisioner) resolversChanged(w *workspace) {
	if p.config.OnResolversChange != nil {
		p.config.OnResolversChange(w.cluster)
	}
}

// Resolvers describes the pods that answer a workspace, for the policies that must let its own pods reach them.
func (p *Provisioner) Resolvers(cluster string) ([]netpolicy.Resolver, error) {
	b := blueprint{name: resolverName(p.config.Target, cluster), namespace: p.config.Namespace, shared: p.shared}
	both := []netpolicy.Resolver{b.ownResolver()}
	if !p.config.Shared {
		return both, nil
	}
	if err := cmp.Or(p.portsErr(), untilListed(p.deployments)); err != nil {
		return nil, err
	}
	if b.port = p.ports.of(b.name); b.port != 0 {
		both = append(both, b.sharedResolver())
	}
	if !p.deployments.exists(b.name) {
		both = slices.Delete(both, 0, 1)
	}
	return both, nil
}
