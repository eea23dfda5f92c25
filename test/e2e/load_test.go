//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

const loadWorkers = 4

// These check upper bounds on the load, which hold however slow the machine is. `make bench` measures speed.
func TestSpeedDoesNotHurtTheServers(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s := newScene(t, env, sceneOptions{syncer: framework.SyncerOptions{Flags: []string{fmt.Sprint("--workers=", loadWorkers)}}})
		s.up("default").awaitAPI(services)
		s.up("default").awaitAPI(deployments)
		checks{"budget": checkRequestBudget, "flapping": checkFlappingStatusIsFolded, "busy": checkBusySourceIsSynced}.run(s)
		if !env.IsV011() {
			checks{"full": checkFullSourceIsHeld}.run(s)
		}
		checks{"rival": checkRivalFinalizerSurvives, "leaving": checkLeavingSourceIsLeftAlone}.run(s)
		checks{"flight": checkRequestsInFlight}.run(s)
		checks{"capped": checkRateCap}.run(s)
		for _, request := range s.syncer.Downstream.Requests(proxy.Match{Resource: "secrets", Name: proxy.None}) {
			if request.Namespace != s.target.Namespace() && !strings.HasPrefix(request.Query.Get("labelSelector"), workload.LabelTarget+"=") {
				t.Errorf("%v asks for Secrets that are not copies", request)
			}
		}
	})
}

// about returns the syncer's requests, on both sides, that name an object.
func (s *scene) about(resource, name string) []proxy.Request {
	match := proxy.Match{Resource: resource, Name: name}
	return append(s.syncer.Upstream.Requests(match), s.syncer.Downstream.Requests(match)...)
}

func checkRequestBudget(c check) {
	c.up.create(configMaps, configMapYAML("first", "blue"))
	c.down.awaitObject(configMaps, "first")
	c.up.create(configMaps, configMapYAML("cheap", "blue"))
	c.up.create(services, serviceYAML("cheap", "ClusterIP"))
	c.up.create(deployments, deploymentYAML("cheap", 0))
	c.down.awaitObject(configMaps, "cheap")
	c.up.await(deployments, "cheap", "{.status.observedGeneration}", "1")
	c.down.awaitObject(services, "cheap")
	// Beside the copy: a finalizer, except for claimed kinds on current kcp, where a Service gets its address and its observedGeneration.
	budgets := map[string]int{"configmaps": 2, "services": 2, "deployments": 2}
	if !c.env.IsV011() {
		budgets["configmaps"], budgets["services"] = 1, 4
		c.up.await(deployments, "cheap", `{.metadata.annotations.deployment\.kubernetes\.io/revision}`, "1")
	}
	framework.Consistently(c.t, 3*time.Second, "new objects cost only their necessary writes", func() error {
		for resource, budget := range budgets {
			requests := c.about(resource, "cheap")
			for _, request := range requests {
				if !request.IsWrite() {
					return fmt.Errorf("it sent %v", request)
				}
				switch {
				case request.Status == http.StatusConflict:
					budget += 2 // kcp's own controllers write to a new object too, and the next try takes nothing along.
				case resource == "deployments" && request.Subresource == "status":
					budget++ // How many are folded depends on the cluster's speed.
				}
			}
			if len(requests) > budget {
				return fmt.Errorf("it sent %v", requests)
			}
		}
		return nil
	})
}

func checkFlappingStatusIsFolded(c check) {
	const flaps = 60
	c.up.create(services, serviceYAML("flapping", "LoadBalancer"))
	c.down.awaitObject(services, "flapping")
	began := time.Now()
	for i := 1; i <= flaps; i++ {
		c.down.patch(services, "flapping", fmt.Sprintf(`{"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.%d"}]}}}`, i), "status")
		time.Sleep(30 * time.Millisecond)
	}
	c.up.await(services, "flapping", "{.status.loadBalancer.ingress[0].ip}", fmt.Sprint("192.0.2.", flaps))
	// The pause grows to a second. A stall on the way earns a few prompt writes again, but never four a second.
	written := c.syncer.Upstream.Requests(proxy.Match{Name: "flapping", Subresource: "status", Status: http.StatusOK, Since: began})
	if most := 8 + int(4*time.Since(began).Seconds()); len(written) > most {
		c.t.Errorf("%d changes in %s took %d writes, want at most %d", flaps, time.Since(began), len(written), most)
	}
}

// checkBusySourceIsSynced edits a source before each of the syncer's writes can reach it.
func checkBusySourceIsSynced(c check) {
	var edits atomic.Int32
	editing := c.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Resource: "deployments", Name: "busy", Writes: true}, Action: proxy.Before(func(proxy.Request) {
		patch := annotationPatch("example.com/edit", fmt.Sprint(edits.Add(1)))
		// A failure only makes the source less busy, which the count below shows.
		_, _ = c.up.api(deployments).Patch(context.Background(), "busy", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	})})
	defer editing.Remove()
	c.up.create(deployments, strings.Replace(deploymentYAML("busy", 0), "{name: busy}", "{name: busy, finalizers: [example.com/theirs]}", 1))
	c.down.awaitObject(deployments, "busy")
	c.up.require(deployments, "busy", "{.metadata.finalizers[*]}", "example.com/theirs "+c.target.Finalizer())
	if len(c.syncer.Upstream.Requests(proxy.Match{Name: "busy", Status: http.StatusConflict})) == 0 {
		c.t.Error("no edit got in the syncer's way")
	}
}

// raceForFinalizer has the plain patch of a new source fail, and lets meddle get in before the one that follows. It returns once that was answered.
func (c check) raceForFinalizer(name string, meddle func(context.Context) error) {
	var writes atomic.Int32
	match := proxy.Match{Resource: "deployments", Name: name, Writes: true}
	c.syncer.Upstream.Add(proxy.Rule{Match: match, Action: proxy.Before(func(proxy.Request) {
		var err error
		switch writes.Add(1) {
		case 1:
			_, err = c.up.api(deployments).Patch(c.t.Context(), name, types.MergePatchType, []byte(annotationPatch("example.com/edit", "1")), metav1.PatchOptions{})
		case 2:
			err = meddle(c.t.Context())
		}
		if err != nil {
			c.t.Error(err)
		}
	})})
	c.up.create(deployments, strings.Replace(deploymentYAML(name, 0), "{name: "+name+"}", "{name: "+name+", finalizers: [example.com/theirs]}", 1))
	framework.Eventually(c.t, "the second patch is answered", func() error {
		requests := c.syncer.Upstream.Requests(match)
		if len(requests) < 2 || requests[1].ContentType != string(types.JSONPatchType) || requests[1].Status == 0 {
			return fmt.Errorf("the writes are %v", requests)
		}
		return nil
	})
}

// checkRivalFinalizerSurvives has names in the order of the alphabet, since kcp v0.11 sorts them.
func checkRivalFinalizerSurvives(c check) {
	c.raceForFinalizer("rival", func(ctx context.Context) error {
		const patch = `{"metadata":{"finalizers":["example.com/theirs","example.com/zealous"]}}`
		_, err := c.up.api(deployments).Patch(ctx, "rival", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		return err
	})
	c.up.await(deployments, "rival", "{.metadata.finalizers[*]}", "example.com/theirs example.com/zealous "+c.target.Finalizer())
}

func checkLeavingSourceIsLeftAlone(c check) {
	c.raceForFinalizer("leaving", func(ctx context.Context) error {
		return c.up.api(deployments).Delete(ctx, "leaving", metav1.DeleteOptions{})
	})
	c.up.require(deployments, "leaving", "{.metadata.finalizers[*]}", "example.com/theirs")
	framework.Must(c.t, c.down.lacks(deployments, "leaving")())
}

// checkFullSourceIsHeld leaves no room for the annotation that goes with the finalizer.
func checkFullSourceIsHeld(c check) {
	const key = "example.com/fill"
	fill := strings.Repeat("x", validation.TotalAnnotationSizeLimitB-len(key)-len(workload.AnnotationCluster+c.tenant.Cluster))
	c.up.create(deployments, strings.Replace(deploymentYAML("full", 0), "{name: full}", "{name: full, annotations: {"+key+": "+fill+"}}", 1))
	c.up.await(deployments, "full", "{.metadata.finalizers[*]}", c.target.Finalizer())
}

func checkRequestsInFlight(c check) {
	const count = 5 * loadWorkers
	var mu sync.Mutex
	var open, most int
	add := func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		open += n
		most = max(most, open)
		return most
	}
	release := make(chan struct{})
	c.syncer.Downstream.Add(proxy.Rule{
		Match: proxy.Match{Resource: "configmaps", Namespace: c.down.namespace, Writes: true},
		Action: func(ctx context.Context, _ proxy.Request, forward func() *http.Response) *http.Response {
			add(1)
			defer add(-1)
			select {
			case <-release:
				return forward()
			case <-ctx.Done():
				return nil
			}
		},
	})
	c.createConfigMaps(count)
	framework.Eventually(c.t, "every worker is waiting for the cluster", func() error {
		if seen := add(0); seen < loadWorkers {
			return fmt.Errorf("%d are", seen)
		}
		return nil
	})
	seen := add(0)
	close(release)
	c.down.awaitCount(configMaps, "load-", count)
	if seen > loadWorkers {
		c.t.Errorf("%d writes were in flight, with %d workers", seen, loadWorkers)
	}
}

func (c check) createConfigMaps(count int) {
	for i := range count {
		c.up.create(configMaps, configMapYAML(fmt.Sprint("load-", i), "blue"))
	}
}

func checkRateCap(c check) {
	const qps, burst, count = 10, 2, 30
	c.syncer.Options.Flags = []string{fmt.Sprint("--qps=", qps), fmt.Sprint("--burst=", burst)}
	c.syncer.Stop()
	c.createConfigMaps(count)
	began := time.Now()
	c.syncer.Start()
	c.down.awaitCount(configMaps, "load-", count)
	// Counted from the start, a request that was delayed on its way cannot seem early.
	for i, request := range c.syncer.Downstream.Requests(proxy.Match{Since: began, Where: func(r proxy.Request) bool {
		return r.Verb != "watch" && (r.Resource == "configmaps" || r.Resource == "secrets" || r.Resource == "services" || r.Resource == "namespaces")
	}}) {
		if allowed := burst + qps*request.Time.Sub(began).Seconds(); float64(i) > allowed {
			c.t.Fatalf("%v is request %d, when the cap allows %.0f", request, i+1, allowed)
		}
	}
}
