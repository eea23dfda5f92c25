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
	// Shared runs one replicated resolver, in place of a pod for each workspace. It needs MayPatchPolicies.
	Shared bool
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
	// OnResolversChange, if set, is called when Resolvers has a new answer for a workspace.
	OnResolversChange func(cluster string)
	// PoliciesCurrent, if set, reports whether the copies of a workspace's NetworkPolicies have followed that answer.
	PoliciesCurrent func(ctx context.Context, cluster string) bool
	// HeldAddress, if set, returns the address that a workspace's pods already ask, if any.
	HeldAddress func(ctx context.Context, cluster string) (string, error)
}

// Provisioner keeps names resolving for each workspace that has asked for its address.
type Provisioner struct {
	config Config
	router *resourcemapper.Router
	// queue holds keys with nothing but a resolver's name.
	queue *retry.Queue

	services    *kind[corev1.Service, *corev1.Service]
	configMaps  *kind[corev1.ConfigMap, *corev1.ConfigMap]
	deployments *kind[appsv1.Deployment, *appsv1.Deployment]
	roles       *kind[rbacv1.Role, *rbacv1.Role]
	// policies are those of pods. portPolicies shares their cache.
	policies, portPolicies *kind[networkingv1.NetworkPolicy, *networkingv1.NetworkPolicy]
	// pod are the parts that run a resolver, and parts those and a workspace's Service and ConfigMap. Both are in the order of creation.
	pod, parts []part
	// shared is the shared resolver's name, also where there is to be none.
	shared string
	ports  portBook
	pauses pauses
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
	// opening is true from when a new workspace's Service is asked for until its port is open.
	opening bool

	// handover belongs to the one worker that has the workspace.
	handover handover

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
	case config.Shared && !config.MayPatchPolicies:
		return nil, errors.New("a shared resolver needs the right to patch and delete NetworkPolicies: run `workload sync` again")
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
		shared:     sharedName(config.Target),
		pauses:     pauses{opening: 5 * time.Second, closing: 30 * time.Second},
	}
	p.addParts()
	return p, nil
}

func (p *Provisioner) addParts() {
	p.services = newKind(p, kindConfig[corev1.Service]{servicesResource, blueprint.service, repairService})
	p.configMaps = newKind(p, kindConfig[corev1.ConfigMap]{configMapsResource, blueprint.configMap, repairConfigMap})
	p.deployments = newKind(p, kindConfig[appsv1.Deployment]{deploymentsResource, blueprint.deployment, repairDeployment})
	p.roles = newKind(p, kindConfig[rbacv1.Role]{rolesResource, blueprint.role, repairRole})
	p.policies = newKind(p, kindConfig[networkingv1.NetworkPolicy]{networkPoliciesResource, blueprint.podPolicy, nil})
	if p.config.MayPatchPolicies {
		p.policies.repair, p.policies.update = repairPolicy, p.policies.client.Merge
	}
	p.portPolicies = new(*p.policies)
	p.portPolicies.build, p.portPolicies.suffix = blueprint.portPolicy, portPolicySuffix
	p.pod = []part{
		p.policies,
		newKind(p, kindConfig[corev1.ServiceAccount]{serviceAccountsResource, blueprint.serviceAccount, nil}),
		p.roles,
		newKind(p, kindConfig[rbacv1.RoleBinding]{roleBindingsResource, blueprint.roleBinding, repairRoleBinding}),
		p.deployments,
	}
	p.parts = append([]part{p.services, p.configMaps}, p.pod...)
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
