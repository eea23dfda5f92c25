package syncer

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/internal/allowance"
	"github.com/syncer/syncer/internal/capacity"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/internal/shares"
	"github.com/syncer/syncer/internal/usage"
)

// This file wires in the parts that keep workspaces within their quotas, and tell what they use.

// addQuotas comes before the spec controller, which asks these parts.
func (s *session) addQuotas() {
	policy := &quota.Current{}
	policy.Follow(s.monitor.Current())
	keeper := allowance.New(allowance.Config{Sources: s.sources, Cluster: s.copies, Policy: policy})
	s.add(keeper.Run)
	if s.quotas.Allowance = keeper; s.features.isolation.Quotas {
		s.quotas.Shares = shares.New(shares.Config{
			Cluster: s.copies, Children: s.children, Board: s.board, Policy: policy,
			Settled: func(namespace kube.Key) { s.touch(namespace.Cluster, namespace.Name) },
		})
		s.add(s.quotas.Shares.Run)
	}
	s.monitor.Subscribe(func() {
		if !policy.Follow(s.monitor.Current()) {
			return
		}
		if keeper.PolicyChanged(); s.quotas.Shares != nil {
			s.quotas.Shares.PolicyChanged()
		}
	})
	s.add(usage.New(usage.Config{
		Target: s.config.Target.Name, Sources: s.sources, Cluster: s.copies, Board: s.board, Policy: policy,
		Used: s.used, Binding: s.binding, Unenforced: s.quotas.Shares == nil,
	}).Run)
	if s.features.capacity && s.features.children {
		s.add(capacity.New(capacity.Config{Client: s.cluster, Children: s.children, Report: s.monitor.SetCapacity}).Run)
	}
}

func (s *session) used(workspace string) corev1.ResourceList {
	used := s.quotas.Allowance.Used(workspace)
	if s.quotas.Shares != nil {
		quota.Add(used, s.quotas.Shares.Used(workspace))
	}
	return used
}
