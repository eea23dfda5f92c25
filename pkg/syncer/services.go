package syncer

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/leftovers"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/location/export"
	"github.com/syncer/syncer/pkg/location/placement"
	"github.com/syncer/syncer/pkg/syncer/apiimporter"
	"github.com/syncer/syncer/pkg/syncer/upstream"
	"github.com/syncer/syncer/pkg/syncer/upstream/apiexport"
)

// This file wires in the parts that stand beside the engine.

func (s *session) addImporter() error {
	issues := s.board.Group("import of")
	issues.Replace(map[string]health.Issue{
		"APIs": {Condition: workload.ConditionAPIsImported, Pending: true, Unready: true, Message: "importing APIs"},
	})
	importer, err := apiimporter.New(apiimporter.Config{
		KCP: s.kcp, Cluster: s.cluster, Target: s.config.Target, Legacy: s.upstream.Capabilities().NegotiatesAPIs,
		Resources: append(s.config.resources(), splitLists(s.config.ShownResources)...), PollInterval: s.config.ImportPollInterval,
		Report: func(failures []apiimporter.Failure) {
			current := map[string]health.Issue{}
			for _, f := range failures {
				issue := health.Issue{Condition: workload.ConditionAPIsImported, Reason: f.Reason, Message: f.Resource + ": " + f.Message}
				if f.Reason == apiimporter.ReasonDiscoveryFailed || f.Reason == apiimporter.ReasonPublishFailed {
					issue.Topic, issue.Unready = "API import: "+f.Reason, f.Reason == apiimporter.ReasonDiscoveryFailed
				}
				current[f.Resource] = issue
			}
			issues.Replace(current)
		},
	})
	if err != nil {
		return err
	}
	s.importer = importer
	s.add(func(ctx context.Context) {
		defer issues.Drop()
		// A detach removes the imports, and they must not come back.
		s.unlessDetaching(ctx, importer.Run, issues.Drop)
	})
	return nil
}

// unlessDetaching runs part, but not during a detach. paused is called each time it is stopped for one.
func (s *session) unlessDetaching(ctx context.Context, part func(context.Context), paused func()) {
	changed := make(chan struct{}, 1)
	s.monitor.Subscribe(func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	waitUntil := func(detaching bool) {
		for ctx.Err() == nil && (s.monitor.Detach() != "") != detaching {
			select {
			case <-ctx.Done():
			case <-changed:
			}
		}
	}
	for ctx.Err() == nil {
		if s.monitor.Detach() == "" {
			running, stop := context.WithCancel(ctx)
			var wg sync.WaitGroup
			wg.Go(func() { part(running) })
			waitUntil(true)
			stop()
			wg.Wait()
		}
		paused()
		waitUntil(false)
	}
}

// addLocation runs the location's controllers whenever this syncer holds the location's lease.
func (s *session) addLocation(current *apiexport.Upstream) error {
	const id = "the location's lease"
	location := s.config.Target.Cluster
	election, err := s.newLease(id, s.kcp, location, metav1.NamespaceDefault, "workload-location")
	if err != nil {
		return err
	}
	issues := s.board.Group("export of")
	unknown := map[string]health.Issue{"APIs": {Condition: workload.ConditionAPIsExported, Pending: true}}
	issues.Replace(unknown)
	publisher, err := export.New(export.Config{Client: s.kcp, Location: location, Report: func(failures []export.Failure) {
		current := map[string]health.Issue{}
		for _, f := range failures {
			current[f.Resource] = health.Issue{
				Condition: workload.ConditionAPIsExported, Reason: f.Reason, Message: f.Resource + ": " + f.Message,
				Topic: "API export: " + f.Reason, Routine: f.Reason == export.ReasonWaiting,
			}
		}
		issues.Replace(current)
	}})
	if err != nil {
		return err
	}
	s.sources.Subscribe(func(event upstream.Event) {
		if event.Key.Resource == kube.APIBindings && event.New != nil {
			publisher.NoteBinding(event.New)
		}
	})
	placer := placement.New(placement.Config{
		Client: s.kcp, Location: location, Sources: s.sources, Upstream: current, Board: s.board, Binding: current.Binding,
	})
	s.add(func(ctx context.Context) {
		defer s.board.Drop(id)
		defer issues.Drop()
		err := election.Run(ctx, func(ctx context.Context) {
			defer issues.Replace(unknown)
			var wg sync.WaitGroup
			wg.Go(func() { publisher.Run(ctx) })
			wg.Go(func() {
				leftovers.Run(ctx, leftovers.Config{Sources: s.sources, Board: s.board, Outlived: current.OutlivedNamespace})
			})
			placer.Run(ctx)
			wg.Wait()
		})
		if err != nil {
			klog.FromContext(ctx).Error(err, "Cannot run the location's controllers")
		}
	})
	return nil
}
