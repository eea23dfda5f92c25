package syncer

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/apiproxy"
	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/dns"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// This file wires in the parts through which pods find each other and kcp.

// addAuthorities keeps what pods must trust to reach kcp. resolvers may be nil.
func (s *session) addAuthorities(resolvers *dns.Provisioner) *apiproxy.Keeper {
	const id = "the certificate for kubernetes.default.svc"
	config := apiproxy.KeeperConfig{KCP: s.kcp.Origin, Cluster: s.cluster}
	if resolvers != nil {
		config.Namespace = s.config.Namespace
	}
	config.Changed = func() {
		isOther := func(source upstream.Source) bool { return source.Name != kube.RootCA }
		if s.sources.Touch(slices.DeleteFunc(s.sources.List(kube.ConfigMaps, "", ""), isOther)); resolvers != nil {
			resolvers.Refresh()
		}
	}
	config.Report = func(err error) {
		if err == nil || retry.Classify(err).AffectsServer() { // The watches report an outage.
			s.board.Resolve(id)
		} else {
			s.board.Set(id, health.Issue{
				Condition: workload.ConditionSyncing, Reason: "ResolverFailing", Message: "cannot keep " + id + ": " + err.Error(),
			})
		}
	}
	keeper := apiproxy.NewKeeper(config)
	s.add(func(ctx context.Context) {
		defer s.board.Drop(id)
		keeper.Run(ctx)
	})
	return keeper
}

func (s *session) addDNS() (*dns.Provisioner, error) {
	const id = "DNS"
	resolvers, err := dns.NewProvisioner(dns.Config{
		Client: s.cappedCluster, Target: s.config.Target, Namespace: s.config.Namespace, Image: s.config.DNSImage,
		KCP: s.kcp.Origin, AdmitCIDRs: s.isolation.NamedCIDRs(), MayPatchPolicies: s.features.isolation.ChangePolicies,
		Shared: s.config.SharedDNS && s.features.isolation.ChangePolicies, HeldAddress: s.heldAddress, PoliciesCurrent: s.policiesCurrent,
		OnAddressChange:   func(cluster string) { s.touch(cluster, "") },
		OnResolversChange: func(cluster string) { s.sources.Touch(s.sources.List(kube.NetworkPolicies, cluster, "")) },
		Report: func(err error) {
			if err == nil {
				s.board.Resolve(id)
			} else {
				s.board.Set(id, health.Issue{
					Condition: workload.ConditionSyncing, Reason: "ResolverFailing", Message: "cannot run the workspaces' DNS: " + err.Error(),
				})
			}
		},
	})
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex // Keeps an older set of names from overtaking a newer one.
	s.copies.Subscribe(func(event downstream.Event) {
		if event.Key.Resource != kube.Namespaces || event.Old != nil && event.New != nil {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		// A namespace that somebody deleted in the cluster is about to be made again.
		source, found := s.sources.Get(event.Key)
		if names := s.copies.NamespacesOf(event.Key.Cluster); len(names) > 0 || found && s.upstream.State(source) == upstream.Active {
			resolvers.SetNamespaces(event.Key.Cluster, names)
		} else {
			resolvers.Release(event.Key.Cluster)
		}
	})
	// A resolver must not be given a part of its workspace's names.
	listed := make(chan struct{})
	markListed := sync.OnceFunc(func() { close(listed) })
	s.copies.OnAPI(func(resource schema.GroupResource) {
		if resource == kube.Namespaces {
			markListed()
		}
	})
	s.add(func(ctx context.Context) {
		defer s.board.Drop(id)
		select {
		case <-ctx.Done():
		case <-listed:
			resolvers.Run(ctx)
		}
	})
	return resolvers, nil
}

// heldAddress returns the resolver that most of a workspace's running copies name, or "". It reads them, since the cache has no pod specs.
func (s *session) heldAddress(ctx context.Context, cluster string) (held string, err error) {
	votes := map[string]int{}
	for _, resource := range slices.DeleteFunc(s.copies.Resources(), func(r schema.GroupResource) bool { return !translate.RunsPods(r) }) {
		for _, source := range s.sources.List(resource, cluster, "") {
			copied, _ := s.copies.Copy(source.Key)
			if copied == nil || !translate.PodNeeds(resource, source.Object).DNS || translate.Finished(resource, source.Object) {
				continue
			}
			// A copy of an earlier spec may name a server of the tenant's choice.
			if stamp := translate.StampOf(copied); stamp.UID != source.UID || stamp.Generation != source.Generation {
				continue
			}
			if copied, err = s.copies.Read(ctx, source.Key); err != nil {
				return "", err
			} else if copied == nil {
				continue
			}
			if address := translate.Nameserver(resource, copied); address != "" {
				if votes[address]++; votes[address] > votes[held] {
					held = address
				}
			}
		}
	}
	return held, nil
}

// policiesCurrent is false while the copy of any of a workspace's NetworkPolicies is not what we would write now.
func (s *session) policiesCurrent(ctx context.Context, cluster string) bool {
	return s.sources.Settled() && !slices.ContainsFunc(s.sources.List(kube.NetworkPolicies, cluster, ""), func(source upstream.Source) bool {
		copied, err := s.copies.Copy(source.Key)
		if copied == nil {
			return err != nil
		}
		desired, err := s.spec.Preview(ctx, source, copied)
		return err != nil || desired.Hash() != translate.StampOf(copied).Hash
	})
}
