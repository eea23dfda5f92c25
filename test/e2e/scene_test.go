//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

var (
	namespaces      = schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
	configMaps      = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	secrets         = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
	serviceAccounts = schema.GroupVersionResource{Version: "v1", Resource: "serviceaccounts"}
	services        = schema.GroupVersionResource{Version: "v1", Resource: "services"}
	pods            = schema.GroupVersionResource{Version: "v1", Resource: "pods"}
	deployments     = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "deployments"}
	jobs            = schema.GroupVersionResource{Group: "batch", Version: "v1", Resource: "jobs"}
	replicaSets     = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "replicasets"}
)

// scene is a running syncer with one tenant.
type scene struct {
	// makesClasses is for the one test that changes the shared cluster's StorageClasses, which every other syncer then mirrors.
	makesClasses bool
	// retiresResolver is for the upgrade to a manifest with the shared resolver.
	retiresResolver bool

	t      *testing.T
	env    *framework.Env
	target *framework.Target
	syncer *framework.Syncer
	tenant *framework.Workspace
	// bindFlags bind further tenants like the first.
	bindFlags []string
}

type sceneOptions struct {
	// resources are synced besides Deployments and Services or, with allDefaults, besides the plugin's defaults.
	resources   []string
	allDefaults bool
	// noDeployments is for a test that needs none. Their large schema is a third of what a scene costs current kcp.
	noDeployments bool
	target        framework.TargetOptions
	syncer        framework.SyncerOptions
}

func newScene(t *testing.T, env *framework.Env, options sceneOptions) *scene {
	t.Helper()
	s := prepareScene(t, env, options)
	s.syncer.Start()
	s.tenant = s.newTenant()
	return s
}

// prepareScene registers the target, and leaves the syncer to be started.
func prepareScene(t *testing.T, env *framework.Env, options sceneOptions) *scene {
	t.Helper()
	options.target.Resources = append(options.target.Resources, options.resources...)
	options.target.Lean = !options.allDefaults && !options.target.StockPlugin
	// kcp v0.11 serves Deployments anyway, from root:compute.
	if options.noDeployments && !env.IsV011() {
		options.target.Lean = false
		options.target.Flags = append(options.target.Flags, "--replace-resources", "--resources=services")
	}
	s := &scene{t: t, env: env, target: env.Register(options.target)}
	s.syncer = s.target.NewSyncer(options.syncer)
	return s
}

// newTenant binds a workspace once every API is there to be bound.
func (s *scene) newTenant() *framework.Workspace {
	s.t.Helper()
	s.syncer.AwaitReady()
	return s.env.NewTenant(s.bindFlags...)
}

// objectWrites returns the syncer's writes since a time, other than heartbeats, leases and access reviews.
func (s *scene) objectWrites(since time.Time) []proxy.Request {
	match := proxy.Match{Writes: true, Since: since, Where: func(r proxy.Request) bool {
		heartbeat := r.Resource == "synctargets" && strings.Contains(string(r.Body), "lastSyncerHeartbeatTime")
		othersClass := r.Resource == storageClassesAPI.Resource && !s.makesClasses
		return !heartbeat && !othersClass && r.Resource != "leases" && r.Resource != "selfsubjectaccessreviews"
	}}
	return append(s.syncer.Upstream.Requests(match), s.syncer.Downstream.Requests(match)...)
}

// awaitQuiet waits until the syncer has written nothing for a while.
func (s *scene) awaitQuiet() {
	s.t.Helper()
	const period = 8 * time.Second
	began := time.Now()
	framework.Eventually(s.t, "the syncer is quiet", func() error {
		if writes := s.objectWrites(time.Now().Add(-period)); len(writes) > 0 {
			return fmt.Errorf("it sent %v", writes[len(writes)-1])
		}
		if time.Since(began) < period {
			return errors.New("it is too early to tell")
		}
		return nil
	})
}

// requireQuietRestart restarts a quiet syncer, which must then write nothing.
func (s *scene) requireQuietRestart() {
	s.t.Helper()
	s.requireNone(s.writesOfARestart())
}

func (s *scene) requireNone(writes []proxy.Request) {
	s.t.Helper()
	for _, write := range writes {
		s.t.Errorf("a restart wrote %v: %.400s", write, write.Body)
	}
}

func (s *scene) writesOfARestart() []proxy.Request {
	s.t.Helper()
	s.awaitQuiet()
	s.syncer.Stop()
	restarted := time.Now()
	s.syncer.Start()
	s.syncer.AwaitReady()
	s.awaitQuiet()
	return s.objectWrites(restarted)
}

// requireNoDeletes fails if the syncer has ever sent a delete to the cluster.
func (s *scene) requireNoDeletes() {
	s.t.Helper()
	for _, request := range s.syncer.Downstream.Requests(proxy.Match{Verb: "delete"}) {
		s.t.Errorf("the syncer sent %v", request)
	}
}

func (s *scene) awaitUnready(text string) {
	s.t.Helper()
	framework.Eventually(s.t, "/readyz fails and says "+text, func() error {
		if body, err := s.syncer.Readyz(); err == nil || !strings.Contains(body, text) {
			return fmt.Errorf("it says %q", body)
		}
		return nil
	})
}

// logLines returns the lines that the syncer has logged beyond an earlier Log.
func (s *scene) logLines(earlier string) []string {
	return slices.DeleteFunc(strings.Split(strings.TrimPrefix(s.syncer.Log(), earlier), "\n"), func(line string) bool { return line == "" })
}

// conditionMessage is the JSONPath of the message of one of a source's conditions.
func conditionMessage(conditionType string) string {
	return `{.status.conditions[?(@.type=="` + conditionType + `")].message}`
}

var (
	syncError  = conditionMessage(workload.ConditionSynced)
	imageField = "{.spec.template.spec.containers[0].image}"
)
