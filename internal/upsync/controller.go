// Package upsync shows things of the cluster in their workspaces on kcp v0.11, through its upsyncer virtual workspace:
// tenants' pods, which kcp's tunnel needs, and the PersistentVolumes that are labelled for it. It never writes to the cluster.
package upsync

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/target"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const (
	// state is the value of the state label on what is upsynced.
	state   = "Upsync"
	workers = 4
	// errUnlisted polls the caches, which costs no request.
	errUnlisted = retry.Later(time.Second)
)

var volumes = schema.GroupResource{Resource: "persistentvolumes"}

// Config describes the controller.
type Config struct {
	Client   kube.Client
	Board    *health.Board
	Target   *target.Monitor
	Sources  *upstream.Sources
	Upstream upstream.Upstream
	Cluster  *downstream.Cluster
	Children *downstream.Children
	// Pods is false unless kcp's tunnel is in use.
	Pods bool
}

// Controller keeps what one target has upsynced.
type Controller struct {
	config Config
	id     workload.Identity
	// shown is what kcp has of it.
	shown   *upstream.Sources
	volumes *downstream.Related
	queue   *retry.Queue
	pacer   retry.Pacer
}

// New returns the controller and subscribes it to both sides.
func New(config Config) *Controller {
	c := &Controller{
		config: config, id: config.Target.Current().Identity(), shown: upstream.NewSources(config.Client, config.Board),
		queue: retry.NewQueue("upsync"), pacer: retry.Pacer{Backoff: retry.Backoff{First: 200 * time.Millisecond, Max: 2 * time.Second}, Free: 5},
	}
	c.shown.Subscribe(func(event upstream.Event) { c.queue.Add(event.Key, event.Priority()) })
	c.volumes = config.Cluster.NewClusterScoped(volumes, c.enqueueVolumes)
	if config.Pods {
		config.Children.Subscribe(func(event downstream.Event) { c.enqueuePods(event.Key, event.Latest(), event.Priority()) })
		config.Cluster.Subscribe(func(event downstream.Event) { c.enqueuePods(event.Key, event.Latest(), event.Priority()) })
		config.Sources.Subscribe(func(event upstream.Event) {
			if copied, _ := config.Cluster.Copy(event.Key); copied != nil {
				c.enqueuePods(event.Key, copied, event.Priority())
			}
		})
	}
	return c
}

func (c *Controller) enqueuePods(key kube.Key, object *kube.Object, priority retry.Priority) {
	for _, member := range append(c.config.Children.Descendants(object.UID), downstream.Member{Key: key}) {
		if member.Key.Resource == kube.Pods {
			c.queue.Add(member.Key, priority)
		}
	}
}

func (c *Controller) enqueueVolumes() {
	for _, volume := range c.volumes.List("", "") {
		if cluster := c.workspaceOf(volume); cluster != "" {
			c.queue.Add(kube.Key{Resource: volumes, Cluster: cluster, Name: volume.Name}, retry.Backlog)
		}
	}
	for _, shown := range c.shown.List(volumes, "", "") {
		c.queue.Add(shown.Key, retry.Backlog)
	}
}

// Run follows the kinds that kcp has accepted, until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		c.queue.Run(ctx, workers, c.reconcile)
	}()
	defer func() { <-done }()
	defer c.shown.Follow(ctx, nil, nil)
	for watching := false; ctx.Err() == nil; retry.Sleep(ctx, time.Second) {
		urls, apis := c.offered()
		c.shown.Follow(ctx, urls, apis)
		if _, wanted := c.shown.API(volumes); wanted && !watching {
			watching = true
			go c.volumes.Run(ctx)
		}
	}
}

func (c *Controller) offered() (urls []string, apis []upstream.API) {
	status := c.config.Target.Current().Status
	for _, workspace := range status.VirtualWorkspaces {
		urls = append(urls, upsyncerURL(workspace.SyncerURL))
	}
	for _, r := range status.SyncedResources {
		if resource := r.GroupResource(); r.State == workload.ResourceAccepted && (resource == volumes || resource == kube.Pods && c.config.Pods) {
			apis = append(apis, upstream.API{Resource: resource, Revision: r.IdentityHash})
		}
	}
	return urls, apis
}

func upsyncerURL(syncerURL string) string {
	return strings.Replace(syncerURL, "/services/syncer/", "/services/upsyncer/", 1)
}

func (c *Controller) reconcile(ctx context.Context, key kube.Key) error {
	want := c.wantedPod
	if key.Resource == volumes {
		want = c.wantedVolume
	}
	wanted, err := want(key)
	if err != nil {
		return err
	}
	existing, found := c.shown.Get(key)
	switch {
	case found && (wanted == nil || existing.DeletionTimestamp != nil):
		return ignoreNotFound(c.remove(ctx, existing))
	case wanted == nil:
		return nil
	case !found:
		return c.create(ctx, key, wanted)
	}
	return ignoreNotFound(c.update(ctx, existing, wanted))
}

func ignoreNotFound(err error) error {
	if retry.Classify(err) == retry.NotFound {
		return nil
	}
	return err
}

// remove also takes off the finalizer that the stock syncer puts on what it upsyncs.
func (c *Controller) remove(ctx context.Context, existing upstream.Source) error {
	if err := existing.RemoveFinalizer(ctx, c.id.Finalizer()); err != nil || existing.DeletionTimestamp != nil {
		return err
	}
	return existing.Delete(ctx)
}

func (c *Controller) create(ctx context.Context, key kube.Key, wanted *image) error {
	namespaces := c.config.Sources.List(kube.Namespaces, key.Cluster, "")
	if len(namespaces) == 0 {
		return retry.Later(5 * time.Second) // Nothing of that workspace is placed here, so its shard is not known.
	}
	shards := c.shown.Shards()
	i := slices.IndexFunc(shards, func(shard *upstream.Shard) bool { return shard.URL() == upsyncerURL(namespaces[0].Shard.URL()) })
	if i < 0 || !shards[i].Current(key.Resource) {
		return errUnlisted
	}
	if wait := c.pacer.Take(key); wait > 0 {
		return retry.Later(wait)
	}
	created, err := shards[i].Create(ctx, key, kube.Map{
		"apiVersion": "v1", "kind": wanted.kind, "spec": wanted.spec,
		"metadata": kube.Map{"name": key.Name, "labels": wanted.labels, "annotations": wanted.annotations},
	})
	if err != nil {
		return err
	}
	return c.update(ctx, created, wanted)
}

// update leaves alone the labels and annotations that others have added.
func (c *Controller) update(ctx context.Context, existing upstream.Source, wanted *image) (err error) {
	patch := translate.MergePatch(
		kube.Map{"spec": kube.Field[kube.Map](existing.Object, "spec"), "metadata": kube.Map{
			"labels": only(existing.Labels, wanted.labels), "annotations": only(existing.Annotations, wanted.annotations),
		}},
		kube.Map{"spec": wanted.spec, "metadata": kube.Map{"labels": wanted.labels, "annotations": wanted.annotations}})
	status := wanted.statusPatch(existing.Object)
	if len(patch)+len(status) == 0 {
		return nil
	}
	if wait := c.pacer.Take(existing.Key); wait > 0 {
		return retry.Later(wait)
	}
	if len(patch) > 0 {
		existing, err = existing.Patch(ctx, patch)
	}
	if len(status) > 0 && err == nil {
		_, err = existing.PatchStatus(ctx, status)
	}
	return err
}

func only(entries map[string]string, wanted kube.Map) kube.Map {
	kept := kube.Map{}
	for name := range wanted {
		if value, found := entries[name]; found {
			kept[name] = value
		}
	}
	return kept
}
