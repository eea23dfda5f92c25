package syncer

import (
	"cmp"
	"context"
	"net/url"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/census"
	"github.com/syncer/syncer/pkg/syncer/coverage"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/spec"
	"github.com/syncer/syncer/pkg/syncer/status"
	"github.com/syncer/syncer/pkg/syncer/sweep"
	"github.com/syncer/syncer/pkg/syncer/target"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
	"github.com/syncer/syncer/pkg/syncer/upstream/apiexport"
	"github.com/syncer/syncer/pkg/syncer/upstream/tmc"
)

const sessionIssue = "the start of syncing"

// session is everything that runs while we lead and have access to the
// SyncTarget. Losing either ends it, and with it every watch and cache.
type session struct {
	*process
	// kcp ends the session when it finds that access is lost.
	kcp kube.Client
	// cappedCluster carries everything that grows with the tenants' objects.
	cappedCluster kube.Client
	monitor       *target.Monitor
	legacy        bool
	sources       *upstream.Sources
	upstream      upstream.Upstream
	copies        *downstream.Cluster
	// coverage is nil on kcp v0.11.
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
	s.kcp.Transport = monitor.Guard(p.kcp.Transport, cancel)
	p.board.Set(sessionIssue, health.Issue{Pending: true, Unready: true, Message: "starting"})
	defer p.board.Drop(sessionIssue)
	built := p.persist(ctx, sessionIssue, "find out which kcp this is", p.kcp, func() (err error) {
		if s.legacy, err = tmc.Detect(ctx, p.kcp, monitor.Current()); err != nil {
			return err
		}
		if err := s.checkRelay(ctx); err != nil {
			return err
		}
		return s.build()
	})
	if !built {
		return
	}
	klog.FromContext(ctx).V(1).Info("Syncing", "upstream", map[bool]string{true: "tmc", false: "apiexport"}[s.legacy])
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

func (s *session) build() error {
	config := s.config
	s.parts = nil
	s.sources = upstream.NewSources(s.capped(s.kcp), s.board)
	s.cappedCluster = s.capped(s.cluster)
	s.copies = downstream.New(downstream.Config{
		Client: s.cappedCluster, Identity: config.Target, Board: s.board, NeverServed: s.declines,
		NamespaceLabels: s.isolation.Labels(), NamespaceAnnotations: s.isolation.Annotations(),
	})
	if err := s.addUpstream(); err != nil {
		return err
	}
	s.sources.OnAPI(func(resource schema.GroupResource) {
		if api, ok := s.sources.API(resource); ok && api.Copied {
			s.copies.Watch(resource, api.Version)
		}
	})
	s.add(s.upstream.Run)
	s.add(s.copies.Run)
	if err := s.addImporter(); err != nil {
		return err
	}
	if err := s.addSpec(); err != nil {
		return err
	}
	s.addInsight()
	s.add(status.New(status.Config{
		Sources: s.sources, Upstream: s.upstream, Cluster: s.copies, Finalizer: config.Target.Finalizer(),
		Problems: &s.problems, Warnings: &s.warnings, Refused: &s.refused, Workers: config.Workers,
	}).Run)
	s.add(sweep.New(sweep.Config{
		Sources: s.sources, Upstream: s.upstream, Cluster: s.copies, Target: s.monitor, Board: s.board, Client: s.cluster, Namespace: config.Namespace,
		Budget: sweep.Budget{Count: config.DeletionBudget, Percent: config.DeletionBudgetPercent}, Grace: config.SweepGrace, NamespaceDelay: config.NamespaceCleanDelay,
	}).Run)
	s.add(census.New(census.Config{
		Sources: s.sources, Upstream: s.upstream, Cluster: s.copies, Target: s.monitor, Board: s.board, Problems: &s.problems, Refused: &s.refused,
	}).Run)
	return nil
}

// declines is false on kcp v0.11, which shows us only the kinds that the target takes.
func (s *session) declines(resource schema.GroupResource) bool {
	return !s.legacy && s.upstream.Finalizes(resource) && (coverage.NeverServed(s.monitor.Current(), resource) || s.coverage.Dropped(resource))
}

func (s *session) addUpstream() error {
	if s.legacy {
		s.upstream = tmc.New(tmc.Config{
			Sources: s.sources, Target: s.monitor, Board: s.board, CopyAccounts: s.config.copiesAccounts(), RemovalGrace: s.config.RemovalGrace,
		})
		// Copies of a kind that kcp has withdrawn must be seen too, or their namespaces would look empty.
		for _, r := range s.monitor.Current().Status.SyncedResources {
			if r.State != workload.ResourceAccepted && r.GroupResource() != kube.Pods {
				s.copies.Watch(r.GroupResource(), "")
			}
		}
		return nil
	}
	current := apiexport.New(apiexport.Config{
		Client: s.kcp, Identity: s.config.Target, Sources: s.sources, Target: s.monitor, Board: s.board, CopyAccounts: s.config.copiesAccounts(),
	})
	s.upstream = current
	return s.addLocation(current)
}

func (s *session) addSpec() error {
	server, err := url.Parse(cmp.Or(s.config.WorkloadServer, s.kcp.URL))
	if err != nil {
		return err
	}
	var controller *spec.Controller
	config := spec.Config{
		Sources: s.sources, Upstream: s.upstream, Cluster: s.copies, Problems: &s.problems, Workers: s.config.Workers, WatchAutoscalers: s.features.autoscalers,
		Isolated: s.addIsolation(func(namespace kube.Key) { controller.NamespaceIsolated(namespace) }),
		Settings: translate.Settings{
			Target: s.config.Target, TargetKey: s.config.Target.Key(), AllowExternalIPs: s.config.AllowExternalIPs,
			ServerHost: server.Hostname(), ServerPort: cmp.Or(server.Port(), "443"), RecordTemplates: !s.legacy,
		},
	}
	if s.config.DNSImage != "" {
		if config.Nameserver, err = s.addDNS(func(cluster string) { controller.ResolverMoved(cluster) }); err != nil {
			return err
		}
	}
	controller = spec.New(config)
	s.add(controller.Run)
	return nil
}
