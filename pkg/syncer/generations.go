package syncer

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/mirrored"
	"github.com/syncer/syncer/internal/sparetokens"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/arrival"
	"github.com/syncer/syncer/pkg/syncer/coverage"
	"github.com/syncer/syncer/pkg/syncer/events"
	"github.com/syncer/syncer/pkg/syncer/mirror"
	"github.com/syncer/syncer/pkg/syncer/upstream/apiexport"
	"github.com/syncer/syncer/pkg/syncer/upstream/tmc"
	"github.com/syncer/syncer/pkg/syncer/volumes"
)

// This file is the one place that asks which kcp this is.

// addUpstream returns a function that adds the parts which only this generation needs. Those come last.
func (s *session) addUpstream(ctx context.Context) (addOwnParts func() error, err error) {
	isV011, err := tmc.Detect(ctx, s.kcp, s.monitor.Current())
	if err != nil {
		return nil, err
	}
	klog.FromContext(ctx).V(1).Info("Syncing", "upstream", map[bool]string{true: "tmc", false: "apiexport"}[isV011])
	if isV011 {
		s.upstream = tmc.New(tmc.Config{
			Sources: s.sources, Cluster: s.copies, Target: s.monitor, Board: s.board,
			CopyAccounts: s.config.copiesAccounts(), RemovalGrace: s.config.RemovalGrace,
		})
		s.add(s.upstream.Run)
		return func() error {
			s.addUpsync()
			return s.importWhatKCPAsks()
		}, nil
	}
	current := apiexport.New(apiexport.Config{
		Client: s.kcp, Identity: s.config.Target, Sources: s.sources, Cluster: s.copies, Target: s.monitor, Board: s.board,
		CopyAccounts: s.config.copiesAccounts(), MayRecord: s.features.isolation.PatchNamespaces,
		CopyQuotas: s.config.names("resourcequotas", "resourcequota", "quota"), ReadWebhooks: s.features.webhooks,
	})
	s.upstream, s.binding = current, current.Binding
	s.add(current.Run)
	return func() error { return s.addLocationWork(current) }, nil
}

// allowForRelease spares a kcp what its release cannot bear: --relay-events, or requests that share a token.
func (s *session) allowForRelease(ctx context.Context) error {
	info, err := kube.Read[version.Info](ctx, s.kcp, "/clusters/"+s.config.Target.Cluster+"/version")
	switch {
	case sparetokens.Refused(err):
		info = &version.Info{} // Syncing matters more than either.
	case err != nil:
		return fmt.Errorf("read kcp's version: %w", err)
	}
	if s.config.RelayEvents {
		s.relayRefusal = workload.CheckEventsClaim(info.GitVersion)
	}
	if !sparetokens.Needed(info.GitVersion) {
		return nil
	}
	issue, err := sparetokens.IssuerFor(ctx, s.kcp, s.config.Target.Cluster)
	if issue != nil {
		s.spares.Enable(issue)
	}
	return err
}

// importWhatKCPAsks also imports the APIs that kcp v0.11 lists on the SyncTarget.
func (s *session) importWhatKCPAsks() error {
	follow := func() {
		var resources []schema.GroupResource
		for _, r := range s.monitor.Current().Status.SyncedResources {
			resources = append(resources, r.GroupResource())
		}
		s.importer.SetExtraResources(resources)
	}
	s.monitor.Subscribe(follow)
	follow()
	return nil
}

// addLocationWork adds the work that kcp v0.11 did in the server, and current kcp leaves to us.
func (s *session) addLocationWork(current *apiexport.Upstream) error {
	id := s.config.Target
	s.coverage = coverage.New(coverage.Config{
		Sources: s.sources, Upstream: current, Cluster: s.copies, Target: s.monitor, Board: s.board,
		Offer: s.importer.Offer, Finalizer: id.Finalizer(),
	})
	s.add(s.coverage.Run)
	s.add(volumes.New(volumes.Config{Sources: s.sources, Upstream: current, Cluster: s.copies}).Run)
	s.add(arrival.New(arrival.Config{Sources: s.sources, Upstream: current, Cluster: s.copies, Problems: &s.problems, Identity: id}).Run)
	// Even with no children to show, it has earlier mirrors to remove.
	s.add(mirror.New(mirror.Config{
		Identity: id, Sources: s.sources, Upstream: current, Cluster: s.copies, Children: s.children,
		Restart: s.features.restart, Returns: new(mirrored.Returns(groupResources(s.config.ReturnSecretsOf))), Workers: s.config.Workers,
	}).Run)
	if s.relays() {
		s.add(events.New(events.Config{Sources: s.sources, Upstream: current, Notices: s.notices, Binding: current.Binding}).Run)
	}
	return s.addLocation(current)
}
