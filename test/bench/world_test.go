//go:build bench

package bench

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
)

// world is a location of one target, which any contender can serve.
type world struct {
	*lab
	location *framework.Env
	// The same target, as our plugin and as the stock one install it.
	ourTarget, stockTarget *framework.Target
}

// newWorld registers the target and has its APIs published. On kcp v0.11 the
// stock syncer does that, since it takes no export but one made from its own imports.
func (l *lab) newWorld(moreResources ...string) *world {
	defer l.step("world")()
	w := &world{lab: l, location: l.env.WithNewLocation()}
	options := framework.TargetOptions{Lean: true, Resources: moreResources}
	if l.env.IsV011() {
		options.APIExports = []string{}
		w.stockTarget = w.location.Register(framework.TargetOptions{StockPlugin: true, APIExports: []string{}, Resources: []string{"deployments.apps", "services"}})
		importer := w.stockTarget.StartSyncer(framework.SyncerOptions{Stock: true})
		w.awaitAccepted()
		importer.Kill()
	}
	w.ourTarget = w.location.Register(options)
	return w
}

func (w *world) awaitAccepted() {
	w.stockTarget.AwaitCondition(workload.ConditionReady, corev1.ConditionTrue, "")
	framework.Eventually(w.t, "kcp accepts both APIs", func() error {
		target := w.stockTarget.Get()
		if target.ResourceState(kube.Deployments) != workload.ResourceAccepted || target.ResourceState(kube.Services) != workload.ResourceAccepted {
			return fmt.Errorf("they are %+v", target.Status.SyncedResources)
		}
		return nil
	})
}

// addTenants returns the logical clusters of new workspaces that are bound and
// placed. No contender may be running: on current kcp, ours does the placing.
func (w *world) addTenants(count int) []string {
	defer w.step(fmt.Sprint(count, " workspaces"))()
	if !w.env.IsV011() {
		placer := w.start(ours)
		defer placer.syncer.Stop()
		placer.syncer.AwaitReady()
	}
	clusters := make([]string, count)
	w.each(count, func(ctx context.Context, i int) (err error) {
		clusters[i], err = w.newTenant(ctx)
		return err
	})
	return clusters
}

func (w *world) newTenant(ctx context.Context) (cluster string, err error) {
	create := w.env.KCP.CreatePlainWorkspace
	if w.env.IsV011() {
		create = w.env.KCP.CreateWorkspace
	}
	workspace, err := create(ctx, w.env.Unique("tenant"), "root")
	if err != nil {
		return "", err
	}
	args := []string{"bind", w.location.Location.Path, "--timeout=5m"}
	if w.env.IsV011() {
		args = append(args, "--apiexports="+w.location.Location.Path+":"+workload.ExportName)
	}
	if _, err := w.env.NewClient(w.env.KCP.Workspace(workspace.Path)).TryPlugin(args...); err != nil {
		return "", err
	}
	if !await(5*time.Minute, func() bool { return w.placed(ctx, workspace.Cluster) }) {
		return "", fmt.Errorf("workspace %s was never placed", workspace.Path)
	}
	return workspace.Cluster, nil
}

func (w *world) placed(ctx context.Context, cluster string) bool {
	if namespace, err := kube.Get[kube.Object](ctx, w.kcp, kube.Ref{Cluster: cluster, Resource: kube.Namespaces.WithVersion("v1"), Name: tenantNamespace}); err == nil {
		placement, _ := workload.ParsePlacement(namespace.Annotations[w.ourTarget.PlacementAnnotation()])
		if placement.Target != nil || namespace.Labels[workload.LabelStatePrefix+w.ourTarget.Key()] == workload.StateSync {
			return true
		}
	}
	time.Sleep(250 * time.Millisecond)
	return false
}

// create makes the sources, as their tenants would.
func (w *world) create(sources []source) {
	defer w.step(fmt.Sprint(len(sources), " objects"))()
	w.each(len(sources), func(ctx context.Context, i int) error {
		_, err := kube.Create[struct{}](ctx, w.kcp, sources[i].ref(), sources[i].manifest())
		return err
	})
}

// copyRef addresses a source's copy.
func (w *world) copyRef(s source) kube.Ref {
	ref := s.ref()
	ref.Cluster, ref.Namespace = "", workload.Locator{SyncTarget: w.ourTarget.Identity, Cluster: s.cluster, Namespace: tenantNamespace}.DownstreamNamespace()
	return ref
}

// isHeld reports whether a source is due the finalizer.
func (w *world) isHeld(s source) bool {
	return w.env.IsV011() || s.resource == kube.Deployments || s.resource == kube.Services
}

// verify has the servers confirm what the record of requests has shown.
func (w *world) verify(sources []source) {
	inKCP, inCluster := w.finder(w.kcp), w.finder(w.cluster)
	for _, s := range sources {
		stored, copied := inKCP(s.ref()), inCluster(w.copyRef(s))
		switch {
		case stored == nil || copied == nil:
			w.t.Fatalf("%s is missing on one side", s.name)
		case w.isHeld(s) && !stored.HasFinalizer(w.ourTarget.Finalizer()):
			w.t.Fatalf("%s lacks the finalizer", s.name)
		case s.hasStatus() && !isFinal(stored.Raw("status")):
			w.t.Fatalf("%s lacks its status", s.name)
		}
	}
}

// finder returns a function that gets an object, or nil, with one list for each collection.
func (w *world) finder(client kube.Client) func(kube.Ref) *kube.Object {
	listed, objects := map[kube.Ref]bool{}, map[kube.Ref]*kube.Object{}
	return func(ref kube.Ref) *kube.Object {
		collection := ref
		if collection.Name = ""; !listed[collection] {
			page, err := kube.List(w.t.Context(), client, collection, kube.Selector{}, 0, "")
			w.must(err)
			listed[collection] = true
			for _, object := range page.Items {
				collection.Name = object.Name
				objects[collection] = object
			}
		}
		return objects[ref]
	}
}
