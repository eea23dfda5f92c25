package syncer

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/syncer/syncer/internal/addresses"
	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/sparetokens"
	"github.com/syncer/syncer/pkg/syncer/apiimporter"
	"github.com/syncer/syncer/pkg/syncer/census"
	"github.com/syncer/syncer/pkg/syncer/coverage"
	"github.com/syncer/syncer/pkg/syncer/dns"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/spec"
	"github.com/syncer/syncer/pkg/syncer/status"
	"github.com/syncer/syncer/pkg/syncer/sweep"
	"github.com/syncer/syncer/pkg/syncer/target"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const sessionIssue = "the start of syncing"

// session is everything that runs while we lead and have access to the
// SyncTarget. Losing either ends it, and with it every watch and cache.
type session struct {
	*process
	// kcp ends the session when it finds that access is lost.
	kcp    kube.Client
	spares sparetokens.Transport
	// cappedCluster carries everything that grows with the tenants' objects.
	cappedCluster kube.Client
	monitor       *target.Monitor
	sources       *upstream.Sources
	upstream      generation.Generation
	copies        *downstream.Cluster
	children      *downstream.Children
	notices       *downstream.Notices
	importer      *apiimporter.Importer
	settings      translate.Settings
	spec          *spec.Controller
	quotas        spec.Quotas
	// binding returns a workspace's APIBinding. It is nil where kcp shows us none.
	binding func(workspace string) *kube.Object
	// coverage is nil where kcp itself records which APIs the target serves.
	coverage *coverage.Recorder
	// problems are about applying a source, warnings about running it, and refused about writing its status.
	problems, warnings, refused health.Objects
	// relayRefusal is why this kcp cannot take the Events that the operator asked for.
	relayRefusal error

	parts []func(context.Context)
}

func (p *process) runSession(ctx context.Context, monitor *target.Monitor) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &session{process: p, kcp: p.kcp, monitor: monitor}
	s.spares.Next, s.kcp.Transport = p.kcp.Transport, monitor.Guard(&s.spares, cancel)
	p.board.Set(sessionIssue, health.Issue{Pending: true, Unready: true, Message: "starting"})
	defer p.board.Drop(sessionIssue)
	if !p.persist(ctx, sessionIssue, "find out which kcp this is", p.kcp, func() error { return s.build(ctx) }) {
		return
	}
	var wg sync.WaitGroup
	for _, part := range s.parts {
		wg.Go(func() { part(ctx) })
	}
	p.board.Resolve(sessionIssue)
	monitor.Run(ctx)
	cancel()
	wg.Wait()
}

func (s *session) add(part func(context.Context)) { s.parts = append(s.parts, part) }

// capped applies --qps to object traffic. Heartbeats and leases never wait behind that.
func (s *session) capped(client kube.Client) kube.Client {
	if s.config.QPS > 0 {
		client.Limiter = flowcontrol.NewTokenBucketRateLimiter(s.config.QPS, s.config.Burst)
	}
	return client
}

// build makes the caches, then what says what they mean, and then the controllers.
// One may ask an earlier one a question. To wake a later one, it touches the sources concerned.
func (s *session) build(ctx context.Context) error {
	s.parts = nil
	s.addCaches()
	addOwnParts, err := s.addUpstream(ctx)
	if err != nil {
		return err
	}
	if err := s.allowForRelease(ctx); err != nil {
		return err
	}
	s.addInsight()
	s.addQuotas()
	if err := errors.Join(s.addImporter(), s.addSpec()); err != nil {
		return err
	}
	s.addUpkeep()
	s.addGateway()
	return addOwnParts()
}

func (s *session) addCaches() {
	s.sources = upstream.NewSources(s.capped(s.kcp), s.board)
	s.cappedCluster = s.capped(s.cluster)
	s.copies = downstream.New(downstream.Config{
		Client: s.cappedCluster, Identity: s.config.Target, Board: s.board, NeverServed: s.declines,
		NamespaceLabels: s.isolation.Labels(), NamespaceAnnotations: s.isolation.Annotations(),
	})
	if s.features.claims {
		s.copies.WatchClaims(nil)
	}
	s.sources.OnAPI(func(resource schema.GroupResource) {
		if api, ok := s.sources.API(resource); ok && api.Copied {
			s.copies.Watch(resource, api.Version)
		}
	})
	s.add(s.copies.Run)
}

func (s *session) addUpkeep() {
	config := s.config
	s.add(status.New(status.Config{
		Sources: s.sources, Upstream: s.upstream, Cluster: s.copies, Children: s.children, Finalizer: config.Target.Finalizer(),
		Problems: &s.problems, Warnings: &s.warnings, Refused: &s.refused, Workers: config.Workers,
	}).Run)
	s.add(sweep.New(sweep.Config{
		Sources: s.sources, Upstream: s.upstream, Cluster: s.copies, Target: s.monitor, Board: s.board, Client: s.cluster,
		Namespace: config.Namespace,
		Budget:    sweep.Budget{Count: config.DeletionBudget, Percent: config.DeletionBudgetPercent},
		Grace:     config.SweepGrace, NamespaceDelay: config.NamespaceCleanDelay,
	}).Run)
	s.add(census.New(census.Config{
		Sources: s.sources, Upstream: s.upstream, Cluster: s.copies, Target: s.monitor, Board: s.board, Problems: &s.problems,
		Refused: &s.refused,
	}).Run)
}

// declines is false without coverage, since kcp then shows us only the kinds that the target takes.
func (s *session) declines(resource schema.GroupResource) bool {
	return s.coverage != nil && s.upstream.Finalizes(resource) &&
		(coverage.NeverServed(s.monitor.Current(), resource) || s.coverage.Dropped(resource))
}

// addSpec first adds what a copy must wait for: its namespace's isolation, and its workspace's resolver.
func (s *session) addSpec() error {
	server, err := url.Parse(cmp.Or(s.config.WorkloadServer, s.kcp.URL))
	if err != nil {
		return err
	}
	fields, _ := s.config.namespaceFields() // Validate has checked them.
	config := spec.Config{
		Network: spec.Network{Admitted: s.isolation.Admitted(), Addresses: s.addressChecker()}, NamespaceFields: fields, ReadOnly: s.config.readOnly(), Quotas: s.quotas,
		Sources: s.sources, Upstream: s.upstream, Cluster: s.copies, Problems: &s.problems,
		Workers: s.config.Workers, WatchAutoscalers: s.features.autoscalers, Isolated: s.addIsolation().Ready,
		WatchDrivers: s.features.drivers, AllowedDrivers: splitLists(s.config.AllowedCSIDrivers),
		Settings: translate.Settings{
			Target: s.config.Target, TargetKey: s.config.Target.Key(), AllowExternalIPs: s.config.AllowExternalIPs,
			ServerHost: server.Hostname(), ServerPort: cmp.Or(server.Port(), "443"), RecordTemplates: s.upstream.Capabilities().Mirrors,
			KeepUpsyncLabels: s.config.KCPTunnel,
		},
	}
	s.settings = config.Settings
	var resolvers *dns.Provisioner
	if s.config.DNSImage != "" {
		if resolvers, err = s.addDNS(); err != nil {
			return err
		}
		config.Nameserver, config.Network.Resolvers = resolvers.Address, resolvers.Resolvers
	}
	config.Authorities = s.addAuthorities(resolvers).Authorities
	s.spec = spec.New(config)
	s.add(s.spec.Run)
	return nil
}

func (s *session) addressChecker() *addresses.Checker {
	checker := &addresses.Checker{}
	checker.Allowed, _ = addresses.ParseRanges(splitLists(s.config.AllowedEndpointCIDRs)) // Validate has checked them.
	if s.features.ranges {
		checker.Cluster = &s.cappedCluster
	}
	return checker
}

// touch has every controller look at a namespace's sources again or, without one, at a workspace's.
func (s *session) touch(cluster, namespace string) {
	s.sources.Touch(s.sources.All(cluster, namespace))
}
