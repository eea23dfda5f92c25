//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

// apiScene is a target that imports Widgets of a group of its own.
type apiScene struct {
	t      *testing.T
	env    *framework.Env
	group  string
	target *framework.Target
	syncer *framework.Syncer
	tenant *framework.Workspace

	withDeployments bool
}

// apiVersion is one version of the Widget CRD, with its spec's schema in YAML flow style.
type apiVersion struct {
	name, spec string
	retired    bool
}

const (
	apiSizeSpec   = "properties: {size: {type: integer}}"
	apiColourSpec = "properties: {size: {type: integer}, colour: {type: string}}"
)

func newAPIScene(t *testing.T, env *framework.Env) *apiScene {
	return &apiScene{t: t, env: env, group: env.UniqueGroup()}
}

func (s *apiScene) widgets() string { return "widgets." + s.group }

// crd stores objects at the last version.
func (s *apiScene) crd(versions ...apiVersion) string {
	var items []string
	for i, v := range versions {
		items = append(items, fmt.Sprintf(`{name: %s, served: %t, storage: %t, subresources: {status: {}},
  additionalPrinterColumns: [{name: Size, type: integer, jsonPath: .spec.size}],
  schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, %s},
    status: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}`, v.name, !v.retired, i == len(versions)-1, v.spec))
	}
	return fmt.Sprintf(`---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s},
  spec: {group: %s, scope: Namespaced, names: {plural: widgets, kind: Widget, shortNames: [wg]}, versions: [%s]}}`,
		s.widgets(), s.group, strings.Join(items, ", "))
}

func (s *apiScene) install(versions ...apiVersion) {
	s.t.Helper()
	s.env.Cluster.Install(s.crd(versions...))
}

func (s *apiScene) startSyncer() {
	s.t.Helper()
	prepared := prepareScene(s.t, s.env, sceneOptions{resources: []string{s.widgets()}, noDeployments: !s.withDeployments})
	s.target, s.syncer = prepared.target, prepared.syncer
	s.syncer.Start()
}

// start installs the CRD and binds a tenant.
func (s *apiScene) start(versions ...apiVersion) {
	s.t.Helper()
	s.install(versions...)
	s.startSyncer()
	s.target.AwaitCondition(workload.ConditionAPIsImported, corev1.ConditionTrue, "")
	s.tenant = s.env.NewTenant()
}

func (s *apiScene) widget(version, name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: %s/%s, kind: Widget, metadata: {name: %s}, spec: {%s}}", s.group, version, name, spec)
}

// applyOnceServed waits until the tenant's API keeps a field, and leaves a Widget with it.
func (s *apiScene) applyOnceServed(version, name, field, value string) {
	s.t.Helper()
	framework.Eventually(s.t, "the tenant can set "+field+" at "+version, func() error {
		got, err := s.tenant.TryApply(s.widget(version, name, field+": "+value), "--output=jsonpath={.spec."+field+"}")
		if err == nil && got != value {
			err = fmt.Errorf("it is stored as %q", got)
		}
		return err
	})
}

func (s *apiScene) awaitCopy(object, path, want string) {
	s.t.Helper()
	apiAwaitField(s.t, s.env.Cluster.Client, s.target.DownstreamNamespace(s.tenant, "default"), object, path, want)
}

func apiAwaitField(t *testing.T, c *framework.Client, namespace, object, path, want string) {
	t.Helper()
	framework.Eventually(t, fmt.Sprintf("%s has %s = %s", object, path, want), func() error {
		got, err := c.TryKubectl("get", object, "--namespace="+namespace, "--output=jsonpath="+path)
		if err == nil && got != want {
			err = fmt.Errorf("it is %s", got)
		}
		return err
	})
}

const apiWebApp = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  strategy: {rollingUpdate: {maxSurge: 50%, maxUnavailable: 1}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: web
          image: example.com/web
          ports: [{name: dns, containerPort: 53}, {containerPort: 53, protocol: UDP}]
          resources: {limits: {cpu: 1, memory: 64Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{name: tcp, port: 53, targetPort: dns}, {name: udp, port: 53, protocol: UDP, targetPort: 53}]
`

// apiAct is one CRD's story. The acts of a test share a syncer and a tenant, and each has an API group of its own.
type apiAct struct {
	name     string
	versions []apiVersion
	run      func(*apiScene)
}

func runAPIActs(t *testing.T, env *framework.Env, options sceneOptions, acts ...apiAct) {
	var scenes []*apiScene
	for _, act := range acts {
		own := newAPIScene(t, env)
		own.install(act.versions...)
		scenes, options.resources = append(scenes, own), append(options.resources, own.widgets())
	}
	shared := newScene(t, env, options)
	shared.target.AwaitCondition(workload.ConditionAPIsImported, corev1.ConditionTrue, "")
	for i, act := range acts {
		shared.act(act.name, func(s *scene) {
			act.run(&apiScene{t: s.t, env: env, group: scenes[i].group, target: s.target, syncer: s.syncer, tenant: s.tenant})
		})
	}
}

func TestImportedSchemasAreTrueAndFollowTheirCRDs(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		runAPIActs(t, env, sceneOptions{},
			apiAct{"every kind of value", []apiVersion{{name: "v1", spec: everyKindOfValue}}, valuesAreKept},
			apiAct{"a new field and a retired version", []apiVersion{{name: "v1beta1", spec: apiSizeSpec}, {name: "v1", spec: apiSizeSpec}}, crdGainsAField},
			apiAct{"CEL rules", []apiVersion{{name: "v1", spec: celRules}}, rulesAreEnforcedOrDropped},
			apiAct{"a lossy change", []apiVersion{{name: "v1", spec: apiColourSpec}}, lossyChangeIsRefused},
		)
	}, framework.EarlyStart)
}

const everyKindOfValue = `properties: {
  size: {type: integer, enum: [1, 2]},
  share: {x-kubernetes-int-or-string: true},
  memory: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}], pattern: '^[0-9]+(Mi)?$'},
  inner: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true},
  free: {x-kubernetes-preserve-unknown-fields: true}}`

func valuesAreKept(s *apiScene) {
	s.tenant.Apply(apiWebApp, "--server-side")
	s.applyOnceServed("v1", "first", "size", "1")
	s.tenant.Apply(s.widget("v1", "all", `size: 2, share: 25%, memory: 64Mi, free: [1, {a: 9007199254740993}],
  inner: {apiVersion: v1, kind: ConfigMap, metadata: {name: inner}, data: {k: v}}`), "--server-side")

	apiAwaitField(s.t, s.tenant.Client, "default", "service/web", "{.spec.ports[*].protocol}", "TCP UDP")
	apiAwaitField(s.t, s.tenant.Client, "default", s.widgets()+"/all", "{.spec.free[1].a}", "9007199254740993")
	s.awaitCopy("service/web", "{.spec.ports[*].protocol} {.spec.ports[*].targetPort}", "TCP UDP dns 53")
	s.awaitCopy("deployment/web", "{..ports[*].protocol} {..limits}", `TCP UDP {"cpu":"1","memory":"64Mi"}`)
	s.awaitCopy("deployment/web", "{.spec.strategy.rollingUpdate}", `{"maxSurge":"50%","maxUnavailable":1}`)
	s.awaitCopy(s.widgets()+"/all", "{.spec.share} {.spec.memory} {.spec.free} {.spec.inner.data}", `25% 64Mi [1,{"a":9007199254740993}] {"k":"v"}`)
	if table := s.tenant.Kubectl("get", "wg."+s.group); !strings.Contains(table, "SIZE") {
		s.t.Errorf("the CRD's column is missing:\n%s", table)
	}
}

func TestRecursiveTypeIsImportedAsFreeForm(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		target := env.Register(framework.TargetOptions{Lean: true})
		syncer := target.NewSyncer(framework.SyncerOptions{})
		const field, cycle = `"progressDeadlineSeconds":{`, `"again":{"$ref":"#/components/schemas/io.k8s.api.apps.v1.DeploymentSpec"},`
		syncer.Downstream.Add(proxy.Rule{Match: proxy.Match{OpenAPI: true}, Action: proxy.Rewrite(func(_ proxy.Request, body []byte) []byte {
			return []byte(strings.ReplaceAll(string(body), field, cycle+field))
		})})
		syncer.Start()
		tenant := env.NewTenant()
		tenant.Apply(apiWebApp)

		apiAwaitField(t, env.Location.Client, "default", "apiresourceimport/deployments.west.v1.apps",
			"{.spec.openAPIV3Schema.properties.spec.properties.again.x-kubernetes-preserve-unknown-fields}", "true")
		apiAwaitField(t, env.Cluster.Client, target.DownstreamNamespace(tenant, "default"), "deployment/web", "{.spec.replicas}", "1")
	})
}

func crdGainsAField(s *apiScene) {
	s.applyOnceServed("v1", "old", "size", "3")
	s.awaitCopy(s.widgets()+"/old", "{.spec.size}", "3")
	uid := s.env.Cluster.Kubectl("get", s.widgets()+"/old", "-n", s.target.DownstreamNamespace(s.tenant, "default"), "-o=jsonpath={.metadata.uid}")

	s.install(apiVersion{name: "v1beta1", spec: apiColourSpec}, apiVersion{name: "v1", spec: apiColourSpec})
	s.applyOnceServed("v1", "new", "colour", "blue")
	s.awaitCopy(s.widgets()+"/new", "{.spec.colour}", "blue")

	s.install(apiVersion{name: "v1beta1", spec: apiColourSpec, retired: true}, apiVersion{name: "v1", spec: apiColourSpec})
	s.applyOnceServed("v1", "new", "colour", "red")
	s.awaitCopy(s.widgets()+"/new", "{.spec.colour}", "red")
	s.awaitCopy(s.widgets()+"/old", "{.spec.size} {.metadata.uid}", "3 "+uid)
}

func lossyChangeIsRefused(s *apiScene) {
	condition := workload.ConditionAPIsExported
	if s.env.IsV011() {
		condition = workload.ConditionAPIsImported
	}
	s.applyOnceServed("v1", "kept", "colour", "blue")

	s.install(apiVersion{name: "v1", spec: "properties: {size: {type: string}, shape: {type: string}}"})
	s.target.AwaitCondition(condition, corev1.ConditionFalse, ".spec.colour was removed")
	s.target.AwaitCondition(condition, corev1.ConditionFalse, ".spec.size changed from integer to string")
	s.applyOnceServed("v1", "new", "shape", "round")
	apiAwaitField(s.t, s.tenant.Client, "default", s.widgets()+"/kept", "{.spec.colour}", "blue")

	s.install(apiVersion{name: "v1", spec: "properties: {size: {type: integer}, colour: {type: string}, shape: {type: string}}"})
	s.target.AwaitCondition(condition, corev1.ConditionTrue, "")
}

const celRules = `properties: {
  size: {type: integer, x-kubernetes-validations: [{rule: self != 13, message: unlucky}, {rule: self >= oldSelf, message: only grows}]},
  release: {type: string, maxLength: 20, x-kubernetes-validations: [{rule: isSemver(self)}]}}`

func rulesAreEnforcedOrDropped(s *apiScene) {
	s.applyOnceServed("v1", "ruled", "size", "5")
	for spec, message := range map[string]string{"size: 13": "unlucky", "size: 4": "only grows"} {
		if _, err := s.tenant.TryApply(s.widget("v1", "ruled", spec)); err == nil || !strings.Contains(err.Error(), message) {
			s.t.Errorf("%s: got %v, want %q", spec, err, message)
		}
	}
	s.tenant.Apply(s.widget("v1", "ruled", "size: 6, release: 1.2.3"))
	s.awaitCopy(s.widgets()+"/ruled", "{.spec.release}", "1.2.3")

	// A newer kcp compiles the rule. Otherwise it must have been dropped with a warning.
	if _, err := s.tenant.TryApply(s.widget("v1", "other", "release: latest")); err == nil && !strings.Contains(s.syncer.Log(), "isSemver(self)") {
		s.t.Error("the rule is neither enforced nor named in the log")
	}
}

func TestCRDIsAddedRemovedAndAddedAgain(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s := newAPIScene(t, env)
		s.startSyncer()
		s.target.AwaitCondition(workload.ConditionAPIsImported, corev1.ConditionFalse, s.widgets())

		s.install(apiVersion{name: "v1", spec: apiSizeSpec})
		s.target.AwaitCondition(workload.ConditionAPIsImported, corev1.ConditionTrue, "")
		s.tenant = env.NewTenant()
		s.applyOnceServed("v1", "first", "size", "3")
		s.awaitCopy(s.widgets()+"/first", "{.spec.size}", "3")

		env.Cluster.Kubectl("delete", "crd", s.widgets())
		s.target.AwaitCondition(workload.ConditionAPIsImported, corev1.ConditionFalse, s.widgets())
		s.tenant.Kubectl("create", "configmap", "meanwhile", "--from-literal=k=v")
		s.awaitCopy("configmap/meanwhile", "{.data.k}", "v")
		apiAwaitField(t, s.tenant.Client, "default", s.widgets()+"/first", "{.spec.size}{.metadata.deletionTimestamp}", "3")

		s.install(apiVersion{name: "v1", spec: apiSizeSpec}, apiVersion{name: "v2", spec: apiSizeSpec})
		s.target.AwaitCondition(workload.ConditionAPIsImported, corev1.ConditionTrue, "")
		s.awaitCopy(s.widgets()+"/first", "{.spec.size}", "3")
	})
}

func TestV011AcceptsTheComputeKindsAndServesJobs(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		target := env.Register(framework.TargetOptions{Resources: []string{"jobs.batch"}, StockPlugin: true})
		target.StartSyncer(framework.SyncerOptions{})
		framework.Eventually(t, "all five kinds are accepted", func() error {
			states := map[string]string{}
			for _, resource := range target.Get().Status.SyncedResources {
				states[resource.Resource] = resource.State
			}
			for _, resource := range []string{"deployments", "services", "ingresses", "pods", "jobs"} {
				if states[resource] != workload.ResourceAccepted {
					return fmt.Errorf("the states are %v", states)
				}
			}
			return nil
		})
		tenant := env.NewTenant()
		tenant.Kubectl("create", "job", "once", "--image=example.com/job")
		apiAwaitField(t, env.Cluster.Client, target.DownstreamNamespace(tenant, "default"), "job/once",
			"{.spec.template.spec.containers[0].image}", "example.com/job")
	}, framework.FullSchemas)
}

func TestRestartWritesNoImportOrSchema(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s := newAPIScene(t, env)
		s.withDeployments = true
		s.start(apiVersion{name: "v1", spec: apiSizeSpec})
		s.applyOnceServed("v1", "first", "size", "1")
		s.syncer.Stop()
		restarted := time.Now()
		s.syncer.Options.Flags = []string{"--api-import-poll-interval=1s"}
		s.syncer.Start()

		const passes = 5
		framework.Eventually(t, "several passes are done", func() error {
			if n := len(s.syncer.Downstream.Requests(proxy.Match{Since: restarted, Where: apiPathIs("/openapi/v3")})); n < passes {
				return fmt.Errorf("%d have begun", n)
			}
			return nil
		})
		if !env.IsV011() {
			framework.Eventually(t, "the export has been checked", func() error {
				if len(s.syncer.Upstream.Requests(proxy.Match{Since: restarted, Verb: "get", Resource: "apiresourceschemas"})) == 0 {
					return errors.New("no schema was read")
				}
				return nil
			})
		}
		framework.Consistently(t, 5*time.Second, "no API is written", func() error {
			for _, resource := range []string{"apiresourceimports", "apiresourceschemas", "apiexports"} {
				if writes := s.syncer.Upstream.Requests(proxy.Match{Since: restarted, Resource: resource, Writes: true}); len(writes) > 0 {
					return fmt.Errorf("%v", writes)
				}
			}
			return nil
		})
		if fetches := s.syncer.Downstream.Requests(proxy.Match{Since: restarted, Where: apiPathIs("/openapi/v3/apis/apps/v1")}); len(fetches) != 1 {
			t.Errorf("the OpenAPI document of apps/v1 was fetched %d times, want once", len(fetches))
		}
	}, framework.FullSchemas)
}

func apiPathIs(path string) func(proxy.Request) bool {
	return func(r proxy.Request) bool { return r.Path == path }
}
