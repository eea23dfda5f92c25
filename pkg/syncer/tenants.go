package syncer

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/version"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/events"
	"github.com/syncer/syncer/pkg/syncer/isolation"
	"github.com/syncer/syncer/pkg/syncer/mirror"
	"github.com/syncer/syncer/pkg/syncer/upstream/apiexport"
	"github.com/syncer/syncer/pkg/syncer/warnings"
)

// This file wires in the parts that keep tenants apart and show them how their workloads run.

// addIsolation returns the function that says whether a source's namespace may have copies.
func (s *session) addIsolation(written func(namespace kube.Key)) func(kube.Key) error {
	controller := isolation.New(isolation.Config{
		Identity: s.config.Target, Cluster: s.copies, Board: s.board, Settings: s.isolation, Rights: s.features.isolation, Written: written,
	})
	s.add(controller.Run)
	return controller.Ready
}

// addInsight adds warnings and, on current kcp, mirrors and Events.
func (s *session) addInsight() {
	current, _ := s.upstream.(*apiexport.Upstream)
	relay := s.config.RelayEvents && s.relayRefusal == nil && s.features.events && current != nil
	children := s.copies.NewChildren(s.features.children)
	notices := s.copies.NewNotices(downstream.NoticesConfig{Warnings: s.features.events, Normal: relay}, children)
	s.add(children.Run)
	s.add(notices.Run)
	s.add(warnings.New(warnings.Config{
		Sources: s.sources, Cluster: s.copies, Children: children, Notices: notices, Warnings: &s.warnings, Legacy: s.legacy, Board: s.board,
	}).Run)
	if current != nil {
		// Even with no children to show, it has earlier mirrors to remove.
		s.add(mirror.New(mirror.Config{
			Identity: s.config.Target, Sources: s.sources, Upstream: s.upstream, Cluster: s.copies, Children: children,
			Restart: s.features.restart, Workers: s.config.Workers,
		}).Run)
	}
	if relay {
		s.add(events.New(events.Config{Sources: s.sources, Upstream: s.upstream, Notices: notices, Binding: current.Binding}).Run)
	}
	if s.relayRefusal != nil {
		s.add(s.showRelayRefusal)
	}
}

// checkRelay finds out whether this kcp can bear --relay-events.
func (s *session) checkRelay(ctx context.Context) error {
	if !s.config.RelayEvents {
		return nil
	}
	info, err := kube.Read[version.Info](ctx, s.kcp, "/clusters/"+s.config.Target.Cluster+"/version")
	if err != nil {
		return fmt.Errorf("--relay-events needs kcp's version: %w", err)
	}
	s.relayRefusal = workload.CheckEventsClaim(info.GitVersion)
	return nil
}

// showRelayRefusal does not stop the syncer, as a bad flag would: workloads matter more than their Events.
func (s *session) showRelayRefusal(ctx context.Context) {
	const id = "--relay-events"
	s.board.Set(id, health.Issue{Condition: workload.ConditionSyncing, Reason: "EventsRefused", Message: "remove " + id + ": " + s.relayRefusal.Error()})
	<-ctx.Done()
	s.board.Drop(id)
}
