// Package isolation keeps tenants apart in the cluster. It gives each of our
// namespaces the operator's labels, a NetworkPolicy and a ResourceQuota.
//
// It does so only where workload.AnnotationIsolated is true. The namespaces that
// we make have it; adopted ones do not, since their workloads may break the rules.
package isolation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/templates"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

const (
	// objectName is that of both the policy and the quota.
	objectName = workload.IsolationName
	workers    = 4
	// errPending polls the caches, which costs no request.
	errPending = retry.Later(100 * time.Millisecond)
)

// Rights are what RBAC lets us do. The stock manifest allows only CreatePolicies.
type Rights struct {
	CreatePolicies, ChangePolicies, Quotas, PatchNamespaces bool
}

// Config describes the controller.
type Config struct {
	Identity  workload.Identity
	Cluster   *downstream.Cluster
	Board     *health.Board
	Settings  Settings
	Rights    Rights
	Templates templates.Reader
	// Written, if set, is told of a namespace for which Ready's answer may just have changed.
	Written func(namespace kube.Key)
}

// isolating is a kind of which each isolated namespace has an object called objectName, if it is wanted.
type isolating struct {
	resource           schema.GroupResource
	wanted, changeable bool
	cache              *downstream.Related
}

type write func(context.Context) error

// Controller isolates namespaces.
type Controller struct {
	config Config
	// kinds are those of policies and quotas that RBAC allows. The others are nil.
	kinds            []*isolating
	policies, quotas *isolating
	queue            *retry.Queue
	// repairs slows a fight with a controller that keeps undoing our settings.
	repairs retry.Pacer

	mu       sync.Mutex
	failures map[kube.Key]error
}

// New returns the controller and subscribes it to the cluster.
func New(config Config) *Controller {
	c := &Controller{
		config: config, queue: retry.NewQueue("isolation"), failures: map[kube.Key]error{},
		repairs: retry.Pacer{Backoff: retry.Backoff{First: time.Second, Max: 10 * time.Second}, Free: 10},
	}
	if config.Rights.CreatePolicies {
		c.policies = c.watch(isolating{resource: kube.NetworkPolicies, wanted: config.Settings.WantsPolicy(), changeable: config.Rights.ChangePolicies}, kube.Selector{})
		c.watchNetwork()
	}
	if config.Rights.Quotas {
		c.quotas = c.watch(isolating{resource: kube.Quotas, wanted: config.Settings.WantsQuota(), changeable: true}, kube.Selector{Fields: "metadata.name=" + objectName})
	}
	config.Cluster.Subscribe(func(event downstream.Event) {
		if event.Key.Resource == kube.Namespaces {
			c.queue.Add(event.Key, event.Priority())
		}
	})
	return c
}

func (c *Controller) watch(k isolating, selector kube.Selector) *isolating {
	k.cache = c.config.Cluster.NewRelated(downstream.RelatedConfig{
		Resource: k.resource, Selector: selector, Changed: func(event downstream.Event) { c.queue.Add(event.Key.NamespaceKey(), event.Priority()) },
	})
	c.kinds = append(c.kinds, &k)
	return &k
}

// Run isolates until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var wg sync.WaitGroup
	for _, k := range c.kinds {
		wg.Go(func() { k.cache.Run(ctx) })
	}
	c.queue.Run(ctx, workers, c.reconcile)
	wg.Wait()
	for key := range c.failures {
		c.config.Board.Drop(issueID(key))
	}
}

// Ready returns nil once a source's namespace has its policy and quota, so that no copy ever runs without them.
func (c *Controller) Ready(source kube.Key) error {
	key := source.NamespaceKey()
	namespace := c.config.Cluster.NamespaceObject(key.Cluster, key.Name)
	if namespace == nil {
		return errPending
	}
	for _, k := range c.kinds {
		if !k.wanted || !namespace.Flag(workload.AnnotationIsolated) || inForce(k.resource, k.cache.Get("", namespace.Name, objectName)) {
			continue
		}
		c.mu.Lock()
		failed := c.failures[key] != nil || k.cache.Err() != nil
		c.mu.Unlock()
		if failed {
			return errFailing
		}
		return errPending
	}
	return nil
}

// errFailing is Ready's answer when waiting alone may not help.
var errFailing = errors.New("the cluster cannot isolate this namespace, so nothing new starts in it; its operator can see why on the SyncTarget")

// inForce allows for admission, which ignores a quota until the cluster has counted its use.
func inForce(resource schema.GroupResource, object *kube.Object) bool {
	return object != nil && (resource != kube.Quotas || len(kube.Field[corev1.ResourceQuotaStatus](object, "status").Hard) > 0)
}

func (c *Controller) reconcile(ctx context.Context, key kube.Key) error {
	namespace := c.config.Cluster.NamespaceObject(key.Cluster, key.Name)
	if namespace == nil || namespace.DeletionTimestamp != nil {
		c.report(key, nil)
		return nil
	}
	if slices.ContainsFunc(c.kinds, func(k *isolating) bool { return !k.cache.Synced() }) {
		return retry.Later(time.Second / 2)
	}
	var writes []write
	labels, annotations := c.config.Settings.namespacePatch(namespace, key, c.config.Identity.TenantID(key.Cluster))
	if c.config.Rights.PatchNamespaces && len(labels)+len(annotations) > 0 {
		writes = append(writes, func(ctx context.Context) error {
			return c.config.Cluster.PatchNamespace(ctx, key, namespace, labels, annotations)
		})
	}
	if c.quotas != nil {
		var quota kube.Map
		if namespace.Flag(workload.AnnotationIsolated) {
			quota = c.config.Settings.quotaSpec()
		}
		writes = append(writes, c.plan(c.quotas, namespace, key, metav1.ObjectMeta{Name: objectName}, quota)...)
	}
	if c.policies != nil {
		policies, unsure := c.planPolicies(key, namespace)
		if unsure && len(policies) > 0 {
			return retry.Later(time.Second / 2)
		}
		writes = append(writes, policies...)
	}
	return c.write(ctx, key, writes)
}

func (c *Controller) write(ctx context.Context, key kube.Key, writes []write) (err error) {
	if len(writes) > 0 {
		if wait := c.repairs.Take(key); wait > 0 {
			return retry.Later(wait)
		}
	}
	for _, write := range writes {
		err = cmp.Or(err, write(ctx))
	}
	c.report(key, err)
	if len(writes) > 0 && err == nil && c.config.Written != nil {
		c.config.Written(key)
	}
	return err
}

// plan returns the write, if any is needed, that gives an object the wanted spec, or removes it if that is nil.
func (c *Controller) plan(k *isolating, namespace *kube.Object, key kube.Key, meta metav1.ObjectMeta, wanted kube.Map) []write {
	object := kube.Key{Resource: k.resource, Cluster: key.Cluster, Namespace: key.Name, Name: meta.Name}
	existing := k.cache.Get("", namespace.Name, meta.Name)
	switch {
	case existing == nil && wanted != nil:
		mapping, _ := k.cache.Mapping()
		return c.send(k, object, func(ctx context.Context, client kube.Client, ref kube.Ref) (*kube.Object, error) {
			return kube.Create[kube.Object](ctx, client, ref, kube.Map{
				"apiVersion": ref.Resource.GroupVersion().String(), "kind": mapping.Kind, "metadata": meta, "spec": wanted,
			})
		})
	case existing == nil || !k.changeable || translate.StampOf(existing).UID != "":
		return nil // With a stamp it is a tenant's copy, from before the namespace was isolated.
	case wanted == nil && !namespace.Flag(workload.AnnotationIsolated) && !optedOut(namespace):
		return nil
	case wanted == nil:
		return []write{func(ctx context.Context) error { return c.config.Cluster.DeleteRelated(ctx, object, existing.UID) }}
	}
	patch := translate.MergePatch(kube.Field[kube.Map](existing, "spec"), wanted)
	if len(patch) == 0 {
		return nil
	}
	return c.send(k, object, func(ctx context.Context, client kube.Client, ref kube.Ref) (*kube.Object, error) {
		return kube.Patch[kube.Object](ctx, client, ref, kube.Pinned(kube.Map{"spec": patch}, existing.UID))
	})
}

func (c *Controller) send(
	k *isolating, key kube.Key, request func(context.Context, kube.Client, kube.Ref) (*kube.Object, error),
) []write {
	return []write{func(ctx context.Context) error {
		return c.config.Cluster.Do(ctx, resourcemapper.Request{Operation: "write", Key: key}, func(client kube.Client, ref kube.Ref) error {
			ticket := k.cache.Ticket()
			answer, err := request(ctx, client, ref)
			if err == nil {
				k.cache.Record(ticket, answer)
			}
			return err
		})
	}}
}

// report shows a refusal to the operator. The router shows the faults that are not about one object.
func (c *Controller) report(key kube.Key, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch retry.Classify(err) {
	case retry.OK:
		delete(c.failures, key)
		c.config.Board.Resolve(issueID(key))
	case retry.Rejected, retry.Failing:
		c.failures[key] = err
		c.config.Board.Set(issueID(key), health.Issue{
			Condition: workload.ConditionSyncing, Reason: "IsolationFailing", Topic: "isolation",
			Message: fmt.Sprintf("cannot isolate %s: %v", key, err),
		})
	case retry.Forbidden, retry.RouteMissing:
		c.failures[key] = err
	}
}

func issueID(key kube.Key) string { return "isolation of " + key.String() }
