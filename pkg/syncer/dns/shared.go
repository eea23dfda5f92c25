package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/apiproxy"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

const (
	// A replica that is told to stop gets queries until the cluster has taken it out of every workspace's Service.
	// Kubernetes' controller does that for twenty Services a second.
	defaultLinger, lingerPerWorkspace = 15 * time.Second, time.Second / 20
	// absenceTime is how long a port outlives its ConfigMap, which the syncer may be about to make again.
	absenceTime = time.Minute
)

// sharedResolver answers each workspace on its own ports.
type sharedResolver struct {
	*options
	exchange    exchanger
	certificate apiproxy.Certificate
	configMaps  *watch.Feed
	// queue holds keys with nothing but a ConfigMap's name. Its one worker owns the rest, which goes by those names too.
	queue  *retry.Queue
	served map[string]*servedWorkspace
	owners map[int32]string
}

type servedWorkspace struct {
	port     int32
	resolver *resolver
	proxy    *apiproxy.Server
	// stop returns once the ports are closed.
	stop func()
	// missing is since when there has been no ConfigMap.
	missing time.Time
}

// runShared is the resolver of all a target's workspaces.
func (o *options) runShared(stopping context.Context) error {
	client, err := o.connect()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(stopping))
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	s := &sharedResolver{
		options: o, exchange: o.newExchanger(), queue: retry.NewQueue("resolver"), served: map[string]*servedWorkspace{}, owners: map[int32]string{},
	}
	loaded := make(chan struct{})
	s.configMaps = s.newFeed(ctx, client)
	running.Go(func() { s.configMaps.Run(ctx) })
	running.Go(func() { o.followCertificate(ctx, client, &s.certificate) })
	running.Go(func() { s.work(ctx, sync.OnceFunc(func() { close(loaded) })) })
	select {
	case <-stopping.Done():
		return nil
	case <-loaded:
	}
	ready, err := new(net.ListenConfig).Listen(ctx, "tcp", o.listenAddress)
	if err != nil {
		return fmt.Errorf("--listen-address: %w", err)
	}
	defer ready.Close()
	running.Go(func() { _ = (&http.Server{Handler: http.NotFoundHandler(), ReadTimeout: time.Second}).Serve(ready) })
	klog.FromContext(ctx).Info("Serving DNS", "workspaces", s.configMaps.Len(), "upstreams", o.upstreams, "clusterDomain", o.clusterDomain)
	<-stopping.Done()
	time.Sleep(o.linger + time.Duration(s.configMaps.Len())*lingerPerWorkspace)
	return nil
}

// listedKey follows the ConfigMaps of a list through the queue.
var listedKey = kube.Key{}

func (s *sharedResolver) newFeed(ctx context.Context, client kube.Client) *watch.Feed {
	return watch.NewFeed(watch.Config{
		Client: client, Namespace: s.namespace, Selector: kube.Selector{Labels: labelResolver + "=" + s.shared},
		Resolve: watch.Fixed(resourcemapper.Mapping{Resource: configMapsResource}), Health: s.reporter(ctx, kube.ConfigMaps, ""),
		Changed: func(change watch.Change) { s.queue.Add(kube.Key{Name: change.Latest().Name}, retry.Backlog) },
		Listed:  func() { s.queue.Add(listedKey, retry.Backlog) },
	})
}

// work calls listed whenever it has been through a whole list.
func (s *sharedResolver) work(ctx context.Context, listed func()) {
	s.queue.Run(ctx, 1, func(_ context.Context, key kube.Key) error {
		if key == listedKey {
			listed()
			return nil
		}
		err := s.update(ctx, key.Name)
		if err != nil && !errors.As(err, new(retry.Later)) {
			klog.FromContext(ctx).Error(err, "Cannot serve a workspace", "configmap", klog.KRef(s.namespace, key.Name))
		}
		return err
	})
	for _, w := range s.served {
		w.stop()
	}
}

// update brings one workspace's ports in line with its ConfigMap.
func (s *sharedResolver) update(ctx context.Context, name string) error {
	configMap, w := s.configMaps.Get("", s.namespace, name), s.served[name]
	if configMap == nil {
		return s.closeLater(name)
	}
	port := portOf(configMap, s.shared)
	if port == 0 {
		return fmt.Errorf("annotation %s is not a workspace's port; a running syncer repairs it", annotationPort)
	}
	if w == nil || w.port != port {
		return s.open(ctx, configMap, port)
	}
	w.missing = time.Time{}
	return s.configure(configMap, w.resolver, w.proxy)
}

func (s *sharedResolver) closeLater(name string) error {
	w := s.served[name]
	if w != nil && w.missing.IsZero() {
		w.missing = time.Now()
	}
	if w != nil && time.Since(w.missing) < absenceTime {
		return retry.Later(absenceTime - time.Since(w.missing))
	}
	s.close(name)
	return nil
}

func (s *sharedResolver) close(name string) {
	if w := s.served[name]; w != nil {
		w.stop()
		delete(s.served, name)
		delete(s.owners, w.port)
	}
}

// open fails while another workspace that still has its ConfigMap is on the port.
func (s *sharedResolver) open(ctx context.Context, configMap *kube.Object, port int32) error {
	if s.close(configMap.Name); s.owners[port] != "" && s.configMaps.Get("", s.namespace, s.owners[port]) == nil {
		s.close(s.owners[port])
	}
	host, _, _ := net.SplitHostPort(s.listenAddress) // complete has checked it.
	api, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(int(port+1))))
	if err != nil {
		return err
	}
	open, err := listen(ctx, net.JoinHostPort(host, strconv.Itoa(int(port))))
	if err != nil {
		return errors.Join(err, api.Close())
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	w := &servedWorkspace{
		port: port, resolver: &resolver{exchange: s.exchange, nodeDomains: s.nodeDomains}, proxy: &apiproxy.Server{Certificate: &s.certificate},
		stop: func() { cancel(); running.Wait() },
	}
	s.served[configMap.Name], s.owners[port] = w, configMap.Name
	err = s.configure(configMap, w.resolver, w.proxy)
	// These end early only if a socket is closed, and nothing else has them.
	running.Go(func() { _ = w.proxy.Serve(ctx, api) })
	running.Go(func() { _ = open.serve(ctx, (&handler{resolver: w.resolver}).bind(ctx)) })
	return err
}
