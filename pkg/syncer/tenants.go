package syncer

import (
	"context"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/templates"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/isolation"
	"github.com/syncer/syncer/pkg/syncer/warnings"
)

// This file wires in the parts that keep tenants apart and show them how their workloads run.

func (s *session) addIsolation() *isolation.Controller {
	controller := isolation.New(isolation.Config{
		Identity: s.config.Target, Cluster: s.copies, Board: s.board, Settings: s.isolation, Rights: s.features.isolation,
		Templates: templates.Reader{Sources: s.sources},
		Written:   func(namespace kube.Key) { s.touch(namespace.Cluster, namespace.Name) },
	})
	s.add(controller.Run)
	return controller
}

// addInsight watches what the cluster makes of the copies, and warns tenants of what goes wrong there.
func (s *session) addInsight() {
	s.children = s.copies.NewChildren(s.features.children)
	s.notices = s.copies.NewNotices(downstream.NoticesConfig{Warnings: s.features.events, Normal: s.relays() || s.config.GatewayContext != ""}, s.children)
	s.add(s.children.Run)
	s.add(s.notices.Run)
	s.add(warnings.New(warnings.Config{
		Sources: s.sources, Cluster: s.copies, Children: s.children, Notices: s.notices, Warnings: &s.warnings,
		FixedSchemas: s.upstream.Capabilities().FixedSchemas, Board: s.board,
	}).Run)
	if s.relayRefusal != nil {
		s.add(s.showRelayRefusal)
	}
}

func (s *session) relays() bool {
	return s.config.RelayEvents && s.relayRefusal == nil && s.features.events && s.upstream.Capabilities().WriteBack
}

// showRelayRefusal does not stop the syncer, as a bad flag would: workloads matter more than their Events.
func (s *session) showRelayRefusal(ctx context.Context) {
	const id = "--relay-events"
	s.board.Set(id, health.Issue{
		Condition: workload.ConditionSyncing, Reason: "EventsRefused", Message: "remove " + id + ": " + s.relayRefusal.Error(),
	})
	<-ctx.Done()
	s.board.Drop(id)
}
