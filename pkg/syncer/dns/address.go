package dns

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/apiproxy"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

const (
	// attemptLifetime is how long one request for a Service, failed or not, answers all who ask.
	attemptLifetime = 2 * time.Second
	// addressPatience is how long an old address is waited for, since giving it up restarts the workspace's pods.
	addressPatience = 3 * time.Second
)

// attempt is the outcome of asking the cluster for a workspace's Service.
type attempt struct {
	service *corev1.Service
	err     error
	at      time.Time
}

// Address returns the ClusterIP of a workspace's resolver. The first call creates its Service, and the rest follows
// in the background. With a shared resolver, callers are told to come back until the workspace's port is open.
func (p *Provisioner) Address(ctx context.Context, cluster string) (string, error) {
	var isNew bool
	name, w := p.update(cluster, func(w *workspace) { isNew, w.wanted, w.released = !w.wanted, true, false })
	if isNew {
		defer p.enqueue(name)
	}
	address, err := p.address(ctx, name, w)
	if err = cmp.Or(err, p.awaitOpening(name, w)); err != nil {
		return "", err
	}
	return address, nil
}

// awaitOpening keeps a workspace's first pods from starting before their names resolve.
func (p *Provisioner) awaitOpening(name string, w *workspace) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.opening = w.opening && !p.isOpen(name); !w.opening {
		return nil
	}
	return cmp.Or(p.health.of(name), p.health.of(everyResolver), error(retry.Later(time.Second/10)))
}

func (p *Provisioner) address(ctx context.Context, name string, w *workspace) (string, error) {
	address, err := p.serviceAddress(ctx, name, w)
	if err != nil {
		return "", err
	}
	if _, err := netip.ParseAddr(address); err != nil {
		return "", fmt.Errorf("the DNS Service %s/%s has no cluster IP: delete it, and it is made again", p.config.Namespace, name)
	}
	p.mu.Lock()
	previous := p.knownAddress(name, w)
	w.address = address
	p.mu.Unlock()
	if previous != "" && previous != address && p.config.OnAddressChange != nil {
		p.config.OnAddressChange(w.cluster)
	}
	return address, nil
}

func (p *Provisioner) serviceAddress(ctx context.Context, name string, w *workspace) (string, error) {
	if cached := p.services.cache.Get(name); cached != nil {
		return clusterIP(cached), nil
	}
	if err := p.ensurePort(name, w); err != nil {
		return "", err
	}
	service, err := p.sharedAttempt(ctx, name, w)
	if err != nil {
		return "", err
	}
	return service.Spec.ClusterIP, nil
}

// rememberedAddress reads the address from a ConfigMap's annotations. Anything but an address counts as none.
func rememberedAddress(annotations map[string]string) string {
	address, err := netip.ParseAddr(strings.TrimSpace(annotations[annotationAddress]))
	if err != nil {
		return ""
	}
	return address.String()
}

// knownAddress returns the address that pods may have been given. The caller holds the mutex.
func (p *Provisioner) knownAddress(name string, w *workspace) string {
	if configMap := p.configMaps.cache.Get(name); w.address == "" && configMap != nil {
		return rememberedAddress(configMap.Annotations)
	}
	return w.address
}

func (p *Provisioner) sharedAttempt(ctx context.Context, name string, w *workspace) (*corev1.Service, error) {
	select {
	case w.asking <- struct{}{}:
		defer func() { <-w.asking }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if time.Since(w.last.at) < attemptLifetime {
		return w.last.service, w.last.err
	}
	service, err := p.getOrCreateService(ctx, name, w)
	if ctx.Err() == nil {
		w.last = attempt{service: service, err: unparked(err), at: time.Now()}
	}
	return service, err
}

// getOrCreateService asks for the old address first, since running pods hold it.
func (p *Provisioner) getOrCreateService(ctx context.Context, name string, w *workspace) (*corev1.Service, error) {
	// Asked before the blueprint is made, which must not miss a list that ends in between.
	unlisted := p.services.cache.Err() != nil || p.configMaps.cache.Err() != nil
	b := p.blueprint(name, w)
	// A workspace's first workload waits for this, so what the caches know is not asked again.
	if b.address != "" || unlisted {
		if service, err := p.services.client.Get(ctx, name); !apierrors.IsNotFound(err) {
			return service, p.services.wrap("get", err)
		}
	}
	if b.address == "" && unlisted {
		if configMap, err := p.configMaps.client.Get(ctx, name); err == nil {
			b.address = rememberedAddress(configMap.Annotations)
		}
	}
	if b.address == "" && p.config.HeldAddress != nil {
		var err error
		if b.address, err = p.config.HeldAddress(ctx, w.cluster); err == nil {
			err = p.removePredecessor(ctx, b)
		}
		if err != nil {
			return nil, err
		}
	}
	p.mu.Lock()
	w.opening = p.config.Shared && b.address == ""
	p.mu.Unlock()
	service, err := p.createService(ctx, b, w)
	if apierrors.IsAlreadyExists(err) {
		service, err = p.services.client.Get(ctx, name)
	}
	return service, p.services.wrap("create", err)
}

// removePredecessor frees the address where an earlier registration of the target ran in this same namespace.
func (p *Provisioner) removePredecessor(ctx context.Context, b blueprint) error {
	if b.address == "" {
		return nil
	}
	// The names differ only in the first of their two hashes.
	end := strings.LastIndex(b.name, "-")
	start := strings.LastIndex(b.name[:end], "-") + 1
	for _, service := range p.services.cache.List() {
		name := service.Name
		if name != b.name && len(name) == len(b.name) && name[:start] == b.name[:start] && name[end:] == b.name[end:] && clusterIP(service) == b.address {
			return p.services.remove(ctx, service.Name)
		}
	}
	return nil
}

func clusterIP(service *kube.Object) string {
	return kube.Field[struct {
		ClusterIP string `json:"clusterIP"`
	}](service, "spec").ClusterIP
}

// createService has its callers come back while the old address is taken. The API server
// frees a deleted Service's address a moment after it has announced the deletion.
func (p *Provisioner) createService(ctx context.Context, b blueprint, w *workspace) (*corev1.Service, error) {
	service, err := p.services.client.Create(ctx, b.service())
	if apierrors.IsInvalid(err) && b.address != "" {
		if w.takenSince = cmp.Or(w.takenSince, time.Now()); time.Since(w.takenSince) < addressPatience {
			return nil, retry.Later(attemptLifetime)
		}
		b.address = ""
		service, err = p.services.client.Create(ctx, b.service())
	}
	w.takenSince = time.Time{}
	return service, err
}

func (p *Provisioner) blueprint(name string, w *workspace) blueprint {
	var api []byte
	if p.config.KCP != nil {
		api, _ = json.Marshal(apiproxy.Destination{Trust: p.config.KCP.Trust(), Workspace: w.cluster}) // Strings always encode.
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return blueprint{
		name: name, namespace: p.config.Namespace, image: p.config.Image, api: string(api), admitted: p.config.AdmitCIDRs,
		shared: p.shared, port: p.ports.of(name), ownPod: !p.config.Shared,
		tenantID: p.config.Target.TenantID(w.cluster), namespaces: w.namespaces, address: p.knownAddress(name, w),
	}
}
