package dns

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

const (
	workers = 2
	// everyResolver is a queue key that no object has as its name.
	everyResolver = ""
)

// Config describes a Provisioner.
type Config struct {
	// Client reaches the cluster. Downstream is used when it is unset.
	Client     kube.Client
	Downstream *rest.Config
	Target     workload.Identity
	// Namespace is the syncer's own, where the resolvers run.
	Namespace string
	// Image holds the syncer's binary at /ko-app/syncer.
	Image string
	// KCP, if set, is where the resolvers pass the requests for kubernetes.default.svc. Call Refresh when its answer changes.
	KCP kube.Origin
	// AdmitCIDRs may ask the resolvers too. A pod on the host's network has its node's address.
	AdmitCIDRs []string
	// MayPatchPolicies is false under the stock RBAC.
	MayPatchPolicies bool
	// Report, if set, is told when the health changes. The error is nil when all is well.
	// Failures are not logged here.
	Report func(error)
	// OnAddressChange, if set, is called when a workspace's Service came back
	// with another address, so that its pod specs must be written again.
	OnAddressChange func(cluster string)
}

// Provisioner keeps a resolver for each workspace that has asked for its address.
type Provisioner struct {
	config Config
	router *resourcemapper.Router
	// queue holds keys with nothing but a resolver's name.
	queue *retry.Queue

	services   *kind[corev1.Service, *corev1.Service]
	configMaps *kind[corev1.ConfigMap, *corev1.ConfigMap]
	policies   part
	// parts are in the order of creation: a resolver's pod comes last.
	parts  []part
	health health

	mu sync.Mutex
	// workspaces is keyed by resolver name.
	workspaces map[string]*workspace
}

// workspace is what the Provisioner knows of one workspace.
type workspace struct {
	cluster string
	// The Provisioner's mutex guards these.
	namespaces map[string]string
	address    string
	wanted     bool
	released   bool

	// asking is a lock that a context can give up on. It is held by whoever asks the cluster for the Service,
	// and protects the rest.
	asking chan struct{}
	last   attempt
	// takenSince is when the cluster began to refuse the old address.
	takenSince time.Time
}

// NewProvisioner checks the configuration and returns a Provisioner. It sends no request.
func NewProvisioner(config Config) (*Provisioner, error) {
	switch {
	case config.Target.Name == "":
		return nil, errors.New("DNS needs a target")
	case config.Namespace == "":
		return nil, errors.New("DNS needs the syncer's namespace: set the environment variable NAMESPACE")
	case config.Image == "":
		return nil, errors.New("DNS needs an image for its resolvers: set --dns-image to the syncer's own")
	}
	client, err := config.Client.OrREST(config.Downstream)
	if err != nil {
		return nil, fmt.Errorf("DNS needs a cluster: %w", err)
	}
	p := &Provisioner{
		config:     config,
		router:     resourcemapper.NewSilentRouter(resourcemapper.Downstream, client),
		queue:      retry.NewQueue("dns"),
		health:     health{report: config.Report, failures: map[string]error{}},
		workspaces: map[string]*workspace{},
	}
	p.addParts()
	return p, nil
}

func (p *Provisioner) addParts() {
	p.services = newKind(p, kindConfig[corev1.Service]{servicesResource, blueprint.service, repairService})
	p.configMaps = newKind(p, kindConfig[corev1.ConfigMap]{configMapsResource, blueprint.configMap, repairConfigMap})
	policies := newKind(p, kindConfig[networkingv1.NetworkPolicy]{networkPoliciesResource, blueprint.networkPolicy, nil})
	if p.policies = policies; p.config.MayPatchPolicies {
		policies.repair, policies.update = repairPolicy, policies.client.Merge
	}
	p.parts = []part{
		p.services, p.configMaps, p.policies,
		newKind(p, kindConfig[corev1.ServiceAccount]{serviceAccountsResource, blueprint.serviceAccount, nil}),
		newKind(p, kindConfig[rbacv1.Role]{rolesResource, blueprint.role, repairRole}),
		newKind(p, kindConfig[rbacv1.RoleBinding]{roleBindingsResource, blueprint.roleBinding, repairRoleBinding}),
		newKind(p, kindConfig[appsv1.Deployment]{deploymentsResource, blueprint.deployment, repairDeployment}),
	}
}

// Run keeps the resolvers until ctx ends, and returns once its goroutines have. The resolvers stay.
func (p *Provisioner) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, part := range p.parts {
		running.Go(func() { part.run(ctx) })
	}
	p.queue.Run(ctx, workers, p.process)
	running.Wait()
	p.router.Gates.Stop()
}

func (p *Provisioner) enqueue(name string) { p.queue.Add(kube.Key{Name: name}, retry.Backlog) }

// Refresh looks at every resolver again. It does not block.
func (p *Provisioner) Refresh() { p.enqueue(everyResolver) }

// SetNamespaces replaces what a workspace's resolver knows. It does not block,
// and creates no resolver.
func (p *Provisioner) SetNamespaces(cluster string, upstreamToDownstream map[string]string) {
	namespaces := make(map[string]string, len(upstreamToDownstream))
	maps.Copy(namespaces, upstreamToDownstream)
	name, _ := p.update(cluster, func(w *workspace) {
		w.namespaces = namespaces
		w.released = w.released && len(namespaces) == 0
	})
	p.enqueue(name)
}

// Release deletes the resolver of a workspace that has no downstream namespace
// left. It does not block.
func (p *Provisioner) Release(cluster string) {
	name, _ := p.update(cluster, func(w *workspace) {
		w.namespaces, w.address, w.wanted, w.released = nil, "", false, true
	})
	p.enqueue(name)
}

// update changes a workspace, known before or not, and returns it with its resolver's name.
func (p *Provisioner) update(cluster string, change func(*workspace)) (string, *workspace) {
	name := resolverName(p.config.Target, cluster)
	p.mu.Lock()
	defer p.mu.Unlock()
	w := p.workspaces[name]
	if w == nil {
		w = &workspace{cluster: cluster, asking: make(chan struct{}, 1)}
		p.workspaces[name] = w
	}
	change(w)
	return name, w
}
