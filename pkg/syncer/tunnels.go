package syncer

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/syncer/syncer/internal/admission"
	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/internal/streams"
	"github.com/syncer/syncer/internal/tunnel"
	"github.com/syncer/syncer/internal/upsync"
	"github.com/syncer/syncer/internal/webhooks"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// This file wires in the ways by which logs, exec and the like reach this cluster. Syncing waits for none of them.

func connectForStreams(to Endpoint) (kube.Client, error) {
	return kube.Connect(kube.ConnectionConfig{Kubeconfig: to.Kubeconfig, Context: to.Context, UserAgent: "kcp-syncer", HTTP1: true})
}

func (s *session) streamHandler() *streams.Handler {
	return &streams.Handler{
		Client: s.streamCluster, Sources: s.sources, Upstream: s.upstream, Cluster: s.copies, Children: s.children, Notices: s.notices,
		Settings: s.settings,
	}
}

// gatewayHandler gives the streams every path but one, exactly as it came. hooks may be nil.
func (s *session) gatewayHandler(hooks *webhooks.Controller) http.HandlerFunc {
	others, reviews := s.streamHandler(), &admission.Handler{
		Target: s.config.Target, Client: s.cluster, Sources: s.sources, Cluster: s.copies, Preview: s.spec.Preview, Shares: s.quotas.Shares,
		StandIn: &admission.StandIn{Client: s.cluster, Target: s.config.Target, Labels: s.isolation.Labels(), Owner: s.config.Namespace},
	}
	return func(w http.ResponseWriter, r *http.Request) {
		switch token, review := strings.CutPrefix(r.URL.Path, route.ReviewPrefix); {
		case !review:
			others.ServeHTTP(w, r)
		case !route.IsForHook(token):
			reviews.ServeHTTP(w, r)
		case hooks == nil:
			http.Error(w, "the cluster's syncer lacks the rights for webhooks: its operator must apply the manifest of `workload sync`", route.StatusAskAnother)
		default:
			hooks.ServeHTTP(w, r)
		}
	}
}

// addWebhooks returns nil where tenants have none.
func (s *session) addWebhooks() *webhooks.Controller {
	if s.binding == nil || !s.features.webhooks {
		return nil
	}
	// Not the session's client, which would take each denial by a tenant's webhook for a sign that access is lost.
	controller := webhooks.New(webhooks.Config{
		Target: s.config.Target, KCP: s.process.kcp, Client: s.cluster, Namespace: s.config.Namespace,
		Sources: s.sources, Upstream: s.upstream, Cluster: s.copies, Children: s.children, Board: s.board, Monitor: s.monitor,
		Binding: s.binding, Translate: s.spec.Translate,
	})
	s.add(controller.Run)
	return controller
}

func (s *session) addGateway() {
	if s.config.GatewayContext == "" {
		return
	}
	handler := s.gatewayHandler(s.addWebhooks())
	s.add(func(ctx context.Context) {
		s.keepTunnel(ctx, "the gateway", handler, func() (net.Listener, error) {
			// The context may come into the kubeconfig later than the flag, which must not stop the syncing.
			gateway, err := connectForStreams(Endpoint{Kubeconfig: s.config.Upstream.Kubeconfig, Context: s.config.GatewayContext})
			if err != nil {
				return nil, fmt.Errorf("--gateway-context: %w; install the credentials that `workload sync --gateway` writes", err)
			}
			return tunnel.Dial(ctx, gateway, s.config.Target)
		})
	})
}

// keepTunnel serves through a tunnel until ctx ends, and dials again whenever it breaks.
func (s *session) keepTunnel(ctx context.Context, to string, handler http.Handler, dial func() (net.Listener, error)) {
	id := "the tunnel to " + to
	defer s.board.Drop(id)
	backoff := retry.Backoff{First: time.Second / 4, Max: 10 * time.Second}
	for failures := 1; ctx.Err() == nil; failures++ {
		listener, err := dial()
		if err == nil {
			s.board.Resolve(id)
			opened := time.Now()
			if err = tunnel.Serve(ctx, listener, handler); time.Since(opened) > backoff.Max {
				failures = 1
			}
		} else if ctx.Err() == nil {
			s.board.Set(id, health.Issue{
				Condition: workload.ConditionTunnelConnected, Reason: "TunnelDown",
				Message: fmt.Sprintf("tenants have no logs or exec, since %s cannot be opened: %v", id, err),
			})
		}
		retry.Sleep(ctx, backoff.Delay(failures, err))
	}
}

// addUpsync is for kcp v0.11, which has a tunnel of its own to each target.
func (s *session) addUpsync() {
	s.add(upsync.New(upsync.Config{
		Client: s.capped(s.kcp), Board: s.board, Target: s.monitor, Sources: s.sources, Upstream: s.upstream,
		Cluster: s.copies, Children: s.children, Pods: s.config.KCPTunnel,
	}).Run)
	if s.config.KCPTunnel {
		s.add(s.keepKCPTunnels)
	}
}

// keepKCPTunnels dials each shard as kcp names it.
func (s *session) keepKCPTunnels(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for stops := map[string]context.CancelFunc{}; ctx.Err() == nil; retry.Sleep(ctx, time.Second) {
		gone := maps.Clone(stops)
		for _, workspace := range s.monitor.Current().Status.VirtualWorkspaces {
			shard, _, _ := strings.Cut(workspace.SyncerURL, "/services/")
			if delete(gone, shard); stops[shard] == nil {
				tunnelCtx, stop := context.WithCancel(ctx)
				stops[shard] = stop
				running.Go(func() { s.keepKCPTunnel(tunnelCtx, shard) })
			}
		}
		for shard, stop := range gone {
			stop()
			delete(stops, shard)
		}
	}
}

func (s *session) keepKCPTunnel(ctx context.Context, shard string) {
	s.keepTunnel(ctx, "kcp at "+shard, http.HandlerFunc(s.streamHandler().ServeKCP), func() (net.Listener, error) {
		// Not the session's client, which would take a refused tunnel for the loss of all access.
		return tunnel.DialKCP(ctx, s.process.kcp.At(shard), s.config.Target)
	})
}
