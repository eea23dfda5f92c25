//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

// crasher lets each process make one write and then kills it. The next process
// makes the next write, so one operation meets a crash after its Nth write for every N.
type crasher struct {
	scene     *scene
	loseReply bool

	mu sync.Mutex
	// spent is true once this process has made its write.
	spent  bool
	writes []string
}

func (c *crasher) intercept(_ context.Context, r proxy.Request, forward func() *http.Response) *http.Response {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.spent {
		return nil
	}
	response := forward()
	if !succeeded(response) {
		return response
	}
	c.spent, c.writes = true, append(c.writes, strings.TrimSuffix(r.Verb+" "+r.Resource+"/"+r.Subresource, "/"))
	if c.loseReply {
		c.scene.syncer.Kill()
	}
	return response
}

// during crashes the syncer over and over, from the start of an operation until it is done.
func (c *crasher) during(operation func(), done func() error) {
	s := c.scene
	rule := proxy.Rule{Action: c.intercept, Match: proxy.Match{Writes: true, Where: func(r proxy.Request) bool {
		// Every process makes these, whatever there is to do.
		return !slices.Contains([]string{"leases", "selfsubjectaccessreviews", "synctargets"}, r.Resource)
	}}}
	defer s.syncer.Upstream.Add(rule).Remove()
	defer s.syncer.Downstream.Add(rule).Remove()
	operation()
	framework.Within(s.t, 3*framework.Patience, "the operation is done", func() error {
		err := done()
		if c.restartIfSpent() {
			return fmt.Errorf("it goes on writing: %v", c.writes)
		}
		return err
	})
}

func (c *crasher) restartIfSpent() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.spent {
		return false
	}
	c.scene.syncer.Kill()
	c.scene.syncer.Start()
	c.spent = false
	return true
}

// crashModes are run in this order, and the first gives the result that the others must equal.
// Whether or not the reply is delivered, the next process finds the same objects, so only the full matrix tries both.
func crashModes() []string {
	if framework.FullMatrix() {
		return []string{"clean", "delivered", "lost"}
	}
	return []string{"clean", "lost"}
}

// underCrashes runs an operation in one of the crashModes, and requires at least that many crashes.
func underCrashes(s *scene, mode string, least int, operation func(), done func() error) {
	s.t.Helper()
	if mode == "clean" {
		operation()
		framework.Eventually(s.t, "the operation is done", done)
		return
	}
	c := &crasher{scene: s, loseReply: mode == "lost"}
	c.during(operation, done)
	c.restartIfSpent()
	c.mu.Lock()
	defer c.mu.Unlock()
	s.t.Logf("reply %s: crashed after each of %d writes: %s", mode, len(c.writes), strings.Join(c.writes, ", "))
	if len(c.writes) < least {
		s.t.Errorf("only %d writes were seen, want at least %d", len(c.writes), least)
	}
}

func allHold(checks ...func() error) func() error {
	return func() error {
		for _, check := range checks {
			if err := check(); err != nil {
				return err
			}
		}
		return nil
	}
}

// leaves returns a check that a cluster namespace is gone, or is being deleted.
func leaves(s *scene, down place) func() error {
	return func() error {
		if s.down("").lacks(namespaces, down.namespace)() == nil {
			return nil
		}
		return s.down("").has(namespaces, down.namespace, "{.status.phase}", "Terminating")()
	}
}

const unencumbered = "{.metadata.finalizers[*]}{.metadata.deletionTimestamp}"

var generatedName = regexp.MustCompile(`token-\w+`)

// outcome describes both sides of a namespace, without what differs from one namespace to the next.
func outcome(s *scene, namespace string) map[string]string {
	found := map[string]string{}
	for side, p := range map[string]place{"kcp": s.up(namespace), "cluster": s.down(namespace)} {
		for _, kind := range valuedKinds {
			for _, object := range p.list(kind.resource) {
				if !strings.HasSuffix(object.GetName(), "root-ca.crt") {
					found[side+" "+object.GetKind()+" "+object.GetName()] = describeOutcome(s, &object, namespace)
				}
			}
		}
	}
	return found
}

func describeOutcome(s *scene, object *unstructured.Unstructured, namespace string) string {
	text, err := fieldOf(object, "{.metadata.generation} {.metadata.finalizers} {.spec} {.data} {.status.observedGeneration} "+syncError)
	framework.Must(s.t, err)
	text = generatedName.ReplaceAllString(strings.ReplaceAll(text, namespace, "NAMESPACE"), "token")
	return text + fmt.Sprint(slices.Sorted(maps.Keys(object.GetLabels())))
}

func createCrashSubjects(s *scene, namespace string) (done func() error) {
	up, down := s.up(namespace), s.down(namespace)
	s.up("").create(namespaces, namespaceYAML(namespace))
	up.create(deployments, deploymentYAML("web", 0))
	up.create(configMaps, configMapYAML("settings", "blue"))
	return allHold(up.has(deployments, "web", "{.status.observedGeneration}", "1"), down.has(configMaps, "settings", "{.data.key}", "blue"),
		down.has(configMaps, "kcp-root-ca.crt", "{.kind}", "ConfigMap"))
}

func TestCrashAfterEveryWrite(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s, _ := newAuditedScene(t, env, sceneOptions{syncer: framework.SyncerOptions{Flags: hastySweep}})
		clean := map[string]map[string]string{}
		for _, mode := range crashModes() {
			namespace := "ns-" + mode
			up, down := s.up(namespace), s.down(namespace)
			compare := func(operation string) {
				if got := outcome(s, namespace); mode == "clean" {
					clean[operation] = got
				} else if diff := cmp.Diff(clean[operation], got); diff != "" {
					t.Errorf("%s with the reply %s differs from a clean run:\n%s", operation, mode, diff)
				}
			}
			var created func() error
			underCrashes(s, mode, 6, func() { created = createCrashSubjects(s, namespace) }, func() error { return created() })
			compare("create")

			before := down.uids(deployments, configMaps)
			underCrashes(s, mode, 3, func() {
				up.patch(deployments, "web", setImage("app:2"))
				up.patch(configMaps, "settings", `{"data":{"key":"green"}}`)
			}, allHold(up.has(deployments, "web", "{.status.observedGeneration}", "2"), down.has(configMaps, "settings", "{.data.key}", "green")))
			compare("update")
			down.requireSame(before, deployments, configMaps)

			underCrashes(s, mode, 3, func() {
				up.delete(deployments, "web")
				up.delete(configMaps, "settings")
			}, allHold(up.lacks(deployments, "web"), up.lacks(configMaps, "settings"), down.lacks(configMaps, "settings")))
			compare("delete")
			underCrashes(s, mode, 1, func() { s.up("").delete(namespaces, namespace) }, allHold(s.up("").lacks(namespaces, namespace), leaves(s, down)))
		}
		s.awaitQuiet()
	}, framework.EarlyStart)
}

func TestCrashAfterEveryWriteOfARemovalOrDetach(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		var bindFlags []string
		unplace := annotationPatch(workload.AnnotationExclude, "true")
		if env.IsV011() {
			bindFlags, unplace = []string{"--namespace-selector=!unplaced"}, `{"metadata":{"labels":{"unplaced":"true"}}}`
		}
		options := sceneOptions{syncer: framework.SyncerOptions{Flags: append([]string{"--removal-grace=0s"}, hastySweep...)}}
		s, audit := newAuditedScene(t, env, options, bindFlags...)
		removed := func(namespace string) func() error {
			up, down := s.up(namespace), s.down(namespace)
			return allHold(up.has(deployments, "web", unencumbered, ""), up.has(configMaps, "settings", unencumbered, ""),
				down.lacks(deployments, "web"), down.lacks(configMaps, "settings"), leaves(s, down))
		}
		for _, mode := range crashModes() {
			namespace := "removed-" + mode
			framework.Eventually(t, "the objects are synced", createCrashSubjects(s, namespace))
			audit.removing.Store(true)
			underCrashes(s, mode, 5, func() { s.up("").patch(namespaces, namespace, unplace) }, removed(namespace))
			audit.removing.Store(false)
		}

		framework.Eventually(t, "the objects are synced", createCrashSubjects(s, "detached"))
		audit.removing.Store(true)
		detached := func() error {
			if c := s.target.Get().Condition(workload.ConditionDetached); c.Status != corev1.ConditionTrue {
				return fmt.Errorf("the detach is at %+v", c)
			}
			return nil
		}
		for i, mode := range crashModes()[1:] {
			if i > 0 {
				env.Register(framework.TargetOptions{Lean: true}) // It calls the detach off.
				s.awaitCopyOf(deployments, s.up("detached").get(deployments, "web"))
				s.awaitCopyOf(configMaps, s.up("detached").get(configMaps, "settings"))
			}
			underCrashes(s, mode, 5, func() { pluginRefuses(t, env.Location.Client, "detach west --timeout=0", "run the same command") }, detached)
			framework.Must(t, removed("detached")())
		}
		pluginSays(t, env.Location.Client, "detach west", "west detached")
	}, framework.EarlyStart)
}
