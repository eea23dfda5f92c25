//go:build e2e && soak

package e2e

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

const (
	scaleTargets    = 100
	scaleWorkspaces = 10
	scaleNamespaces = 10_000
	// scaleWriters is the placer's own number of workers.
	scaleWriters = 4
	scaleLimit   = 30 * time.Minute
)

// The targets are SyncTargets whose heartbeats the test sends. One real syncer, cordoned, is the placer.
func TestSoakPlacerAtScale(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		s := prepareScene(t, env, sceneOptions{})
		s.bindFlags = []string{"--spread"}
		s.syncer.Start()
		var tenants []*framework.Workspace
		for len(tenants) < scaleWorkspaces {
			tenants = append(tenants, s.newTenant())
		}
		s.syncer.Stop()
		env.Location.Plugin("cordon", "west")
		eachNamespace(t, tenants, scaleNamespaces, func(tenant *framework.Workspace, name string) error {
			_, err := tenant.Kube.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
			return err
		})
		awaitNamespacesFurnished(t, tenants)
		simulateTargets(t, env)
		floor, virtual := patchRates(t, env, tenants)

		placements := proxy.Match{Resource: "namespaces", Writes: true, Status: 200, Since: time.Now()}
		s.syncer.Start()
		writes := awaitRequests(t, s, placements, scaleNamespaces)
		took := writes[len(writes)-1].Time.Sub(writes[0].Time)
		s.awaitQuiet()
		t.Logf("placed %d namespaces in %s with %d writes: %.0f a second, where a bare client patches %.0f, or %.0f through the virtual workspace; %s",
			scaleNamespaces, took.Round(time.Second), len(s.syncer.Upstream.Requests(placements)), scaleNamespaces/took.Seconds(), floor, virtual, syncerUsage(s))
		requireEven(t, env, tenants)

		placements.Since = time.Now()
		s.syncer.Restart()
		s.syncer.AwaitReady()
		ready := time.Since(placements.Since)
		s.awaitQuiet()
		if again := s.syncer.Upstream.Requests(placements); len(again) > 0 {
			t.Errorf("a new placer wrote %d placements", len(again))
		}
		t.Logf("a new placer is ready in %s; %s", ready.Round(time.Second), syncerUsage(s))

		placements.Since = time.Now()
		env.Location.Plugin("drain", "simulated-0", "--handover-timeout=0s")
		writes = awaitRequests(t, s, placements, scaleNamespaces/scaleTargets)
		t.Logf("a drain moves %d namespaces in %s", len(writes), writes[len(writes)-1].Time.Sub(placements.Since).Round(100*time.Millisecond))
	}, framework.PrivateKCP)
}

// patchRates returns how many namespaces a second kcp's admin can patch: in their workspaces, and by the only way that a placer has.
func patchRates(t *testing.T, env *framework.Env, tenants []*framework.Workspace) (direct, virtual float64) {
	rate := func(prefix string) float64 {
		clients := map[*framework.Workspace]*framework.Client{}
		for _, tenant := range tenants {
			access := env.KCP.Admin
			access.URL += prefix + "/clusters/" + tenant.Cluster
			clients[tenant] = env.NewClient(access)
		}
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"a":%q}}}`, prefix)
		return eachNamespace(t, tenants, scaleNamespaces/5, func(tenant *framework.Workspace, name string) error {
			_, err := clients[tenant].Kube.CoreV1().Namespaces().Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
	}
	return rate(""), rate("/services/apiexport/" + env.Location.Cluster + "/" + workload.ExportName)
}

// eachNamespace returns how many calls a second it made.
func eachNamespace(t *testing.T, tenants []*framework.Workspace, count int, call func(*framework.Workspace, string) error) float64 {
	var group errgroup.Group
	group.SetLimit(scaleWriters)
	began := time.Now()
	for i := range count {
		group.Go(func() error { return call(tenants[i%len(tenants)], fmt.Sprint("ns-", i)) })
	}
	framework.Must(t, group.Wait())
	return float64(count) / time.Since(began).Seconds()
}

// awaitNamespacesFurnished waits until kcp has stopped adding to the new namespaces, which would slow what is measured.
func awaitNamespacesFurnished(t *testing.T, tenants []*framework.Workspace) {
	var last int
	framework.Within(t, scaleLimit, "kcp is idle", func() error {
		time.Sleep(5 * time.Second)
		list, err := tenants[0].Kube.CoreV1().Secrets("default").List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		before := last
		if last, err = strconv.Atoi(list.ResourceVersion); err == nil && last-before > 20 {
			err = fmt.Errorf("it made %d writes", last-before)
		}
		return err
	})
}

func simulateTargets(t *testing.T, env *framework.Env) {
	beat := func(ctx context.Context, i int) error {
		patch := fmt.Appendf(nil, `{"status":{"lastSyncerHeartbeatTime":%q}}`, time.Now().UTC().Format(time.RFC3339))
		_, err := env.Location.Dynamic.Resource(workload.SyncTargets).Patch(ctx, fmt.Sprint("simulated-", i), types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	}
	for i := range scaleTargets {
		place{t, env.Location.Client, ""}.create(workload.SyncTargets, fmt.Sprintf(`{apiVersion: workload.kcp.io/v1alpha1, kind: SyncTarget, metadata: {name: simulated-%d}}`, i))
		framework.Must(t, beat(t.Context(), i))
	}
	go func() {
		for i := 0; t.Context().Err() == nil; i++ {
			time.Sleep(20 * time.Second / scaleTargets)
			_ = beat(t.Context(), i%scaleTargets) // A target that misses them shows in the spread.
		}
	}()
}

func awaitRequests(t *testing.T, s *scene, match proxy.Match, count int) (requests []proxy.Request) {
	framework.Within(t, scaleLimit, "the placer is done", func() error {
		time.Sleep(time.Second)
		if requests = s.syncer.Upstream.Requests(match); len(requests) < count {
			return fmt.Errorf("it has sent %d of %d", len(requests), count)
		}
		return nil
	})
	return requests
}

func requireEven(t *testing.T, env *framework.Env, tenants []*framework.Workspace) {
	load := map[string]int{}
	for _, tenant := range tenants {
		for _, namespace := range (place{t, tenant.Client, ""}).list(namespaces) {
			if p, _ := workload.ParsePlacement(namespace.GetAnnotations()[workload.AnnotationPlacementPrefix+env.Location.Cluster]); p.Target != nil {
				load[p.Target.Name]++
			}
		}
	}
	delete(load, "west")
	if counts := slices.Compact(slices.Sorted(maps.Values(load))); !slices.Equal(counts, []int{scaleNamespaces / scaleTargets}) {
		t.Errorf("the targets hold %v namespaces", counts)
	}
}

func syncerUsage(s *scene) string {
	metrics, err := s.syncer.Get("/metrics")
	framework.Must(s.t, err)
	value := func(name string) float64 {
		number, err := strconv.ParseFloat(regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(metrics)[1], 64)
		framework.Must(s.t, err)
		return number
	}
	return fmt.Sprintf("the syncer holds %.0f MiB and has used %.0f s of CPU", value("process_resident_memory_bytes")/(1<<20), value("process_cpu_seconds_total"))
}
