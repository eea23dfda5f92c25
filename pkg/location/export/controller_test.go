package export

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/fakeapi"
)

const (
	importsPath = "/apis/apiresource.kcp.io/v1alpha1/apiresourceimports"
	targetsPath = "/apis/workload.kcp.io/v1alpha1/synctargets"
	schemasPath = "/apis/apis.kcp.io/v1alpha1/apiresourceschemas"
	heartbeat   = "status: {lastSyncerHeartbeatTime: '2026-01-01T00:00:00Z'}"
)

type fixture struct {
	t        *testing.T
	kcp      *fakeapi.Server
	version  string
	failures atomic.Pointer[[]Failure]
	stop     func()
	leaseErr error
}

func newFixture(t *testing.T, exportVersion string) *fixture {
	f := &fixture{t: t, kcp: fakeapi.Start(t), version: exportVersion}
	f.kcp.SetDocument("/apis/apis.kcp.io/"+exportVersion, `{"resources":[{"name":"apiexports"}]}`)
	f.putExport()
	f.putTarget("metadata: {name: west}, " + heartbeat)
	return f
}

func (f *fixture) exportsPath() string { return "/apis/apis.kcp.io/" + f.version + "/apiexports" }

func (f *fixture) putExport() {
	f.kcp.Put(f.exportsPath(), "{apiVersion: apis.kcp.io/"+f.version+", kind: APIExport, metadata: {name: kubernetes}, "+
		"spec: {permissionClaims: [{resource: secrets, verbs: [get]}]}}")
}

func (f *fixture) putTarget(fields string) {
	f.kcp.Put(targetsPath, "{apiVersion: workload.kcp.io/v1alpha1, kind: SyncTarget, "+fields+"}")
}

func (f *fixture) putImport(plural, fields string) {
	f.kcp.Put(importsPath, importYAML(plural, "west", "v1", fields))
}

func (f *fixture) start() {
	f.failures.Store(nil)
	c, err := New(Config{Workspace: f.kcp.Config(), Report: func(failures []Failure) { f.failures.Store(&failures) }})
	must(f.t, err)
	f.stop = fakeapi.Run(f.t, func(ctx context.Context) { c.Run(kube.WithFence(ctx, func() error { return f.leaseErr })) })
}

func (f *fixture) export() *apiExport {
	return fakeapi.Get[apiExport](f.kcp, f.exportsPath(), workload.ExportName)
}

// awaitSchema waits until the exported schema of a resource has some text, and returns it.
func (f *fixture) awaitSchema(plural, text string) (raw string) {
	f.t.Helper()
	fakeapi.Eventually(f.t, plural+" are exported with "+text, func() bool {
		listed, err := f.export().schemas()
		must(f.t, err)
		if stored := fakeapi.Get[resourceSchema](f.kcp, schemasPath, listed[schema.GroupResource{Group: "example.com", Resource: plural}]); stored != nil {
			raw = string(stored.Spec.Versions[0].Schema.Raw)
		}
		return strings.Contains(raw, text)
	})
	return raw
}

func (f *fixture) awaitFailures(want ...string) {
	f.t.Helper()
	fakeapi.Eventually(f.t, fmt.Sprintf("the failures are %q", want), func() bool {
		failures := f.failures.Load()
		return failures != nil && slices.EqualFunc(*failures, want, func(got Failure, want string) bool { return got.Resource+" "+got.Reason == want })
	})
}

// rejectSchemas answers as kcp's admission does to a schema that has some text.
func (f *fixture) rejectSchemas(text, problem string) {
	f.kcp.SetHook(func(r fakeapi.Request) *apierrors.StatusError {
		if r.Verb == "create" && strings.Contains(fmt.Sprint(r.Object.Object["spec"]), text) {
			return apierrors.NewForbidden(schema.GroupResource{Resource: r.Resource()}, r.Name, errors.New(problem))
		}
		return nil
	})
}

func TestEitherVersionOfTheExportIsFilledIn(t *testing.T) {
	for version, field := range map[string]string{"v1alpha1": "latestResourceSchemas", "v1alpha2": "resources"} {
		f := newFixture(t, version)
		f.putImport("widgets", "size: {type: integer}")
		f.start()
		f.awaitSchema("widgets", "size")
		f.putImport("widgets", "size: {type: integer}, colour: {type: string}")
		f.awaitSchema("widgets", "colour")
		spec := f.export().Spec
		if strings.Count(string(spec[field].Raw), schemaPrefix) != 1 || !strings.Contains(string(spec["permissionClaims"].Raw), "verbs") {
			t.Errorf("%s has the schemas %s and the claims %s", version, spec[field].Raw, spec["permissionClaims"].Raw)
		}
	}
}

func TestOnlyActiveTargetsAreWaitedFor(t *testing.T) {
	f := newFixture(t, "v1alpha1")
	f.putTarget("metadata: {name: never-started}")
	f.putTarget("metadata: {name: east}, " + heartbeat)
	f.putImport("widgets", "size: {type: integer}")
	f.start()
	f.awaitFailures("widgets.example.com " + ReasonWaiting)
	f.putTarget("metadata: {name: east, annotations: {" + workload.AnnotationDetach + ": remove}}, " + heartbeat)
	f.awaitSchema("widgets", "size")
}

func TestRejectedSchemaHoldsUpNoOther(t *testing.T) {
	f := newFixture(t, "v1alpha1")
	f.rejectSchemas("gadgets", "spec.names.plural: Invalid value")
	f.putImport("gadgets", "size: {type: integer}")
	f.putImport("widgets", "size: {type: integer}")
	f.start()
	f.awaitSchema("widgets", "size")
	f.awaitFailures("gadgets.example.com InvalidSchema")
}

func TestUncompilableRuleIsDroppedOnceAndForAll(t *testing.T) {
	f := newFixture(t, "v1alpha1")
	f.rejectSchemas("future", "spec.versions[0].schema.openAPIV3Schema.properties[size].x-kubernetes-validations[1].rule: compilation failed")
	f.putImport("widgets", "size: {type: integer, x-kubernetes-validations: [{rule: self != 13}, {rule: future(self)}]}")
	f.start()
	f.awaitSchema("widgets", "self != 13")
	f.awaitFailures()

	f.stop()
	before := f.kcp.Count(fakeapi.Request.IsWrite)
	f.start()
	f.awaitFailures()
	if writes := f.kcp.Count(fakeapi.Request.IsWrite) - before; writes != 0 {
		t.Errorf("%d writes after a restart", writes)
	}
}

func TestRestoredExportGetsEveryEarlierFieldAndAPI(t *testing.T) {
	f := newFixture(t, "v1alpha1")
	f.putImport("gadgets", "weight: {type: integer}")
	f.putImport("widgets", "size: {type: integer}")
	f.start()
	f.awaitSchema("widgets", "size")
	f.putImport("widgets", "colour: {type: string}")
	f.awaitSchema("widgets", "colour")
	f.kcp.Delete(f.exportsPath(), workload.ExportName)
	f.awaitFailures("apiexports PublishFailed")

	f.stop()
	f.kcp.Delete(importsPath, "gadgets.west.v1.example.com")
	f.putImport("widgets", "shape: {type: string}")
	f.putExport()
	f.start()
	f.awaitSchema("gadgets", "weight")
	if raw := f.awaitSchema("widgets", "shape"); !strings.Contains(raw, "size") || !strings.Contains(raw, "colour") {
		t.Errorf("the schema is %s", raw)
	}
}

func TestNothingIsWrittenWithoutTheLease(t *testing.T) {
	f := newFixture(t, "v1alpha1")
	f.leaseErr = errors.New("the lease has run out")
	f.putImport("widgets", "size: {type: integer}")
	f.start()
	f.awaitFailures("widgets.example.com PublishFailed")
	if writes := f.kcp.Count(fakeapi.Request.IsWrite); writes != 0 {
		t.Errorf("%d writes", writes)
	}
}

func TestADeniedWriteParksTheOthers(t *testing.T) {
	const apis = 20
	f := newFixture(t, "v1alpha1")
	f.rejectSchemas("", `User "syncer" cannot create`)
	var failures []string
	for i := range apis {
		f.putImport(fmt.Sprintf("w%02ds", i), "size: {type: integer}")
		failures = append(failures, fmt.Sprintf("w%02ds.example.com PublishFailed", i))
	}
	f.start()
	f.awaitFailures(failures...)
	if writes := f.kcp.Count(fakeapi.Request.IsWrite); writes > apis/2 {
		t.Errorf("%d denied writes for %d APIs", writes, apis)
	}
	f.kcp.SetHook(nil)
	f.awaitFailures()
}

func TestASchemaThatCannotBeReadIsNotTakenForGone(t *testing.T) {
	f := newFixture(t, "v1alpha1")
	f.putImport("widgets", "size: {type: integer}")
	f.start()
	f.awaitSchema("widgets", "size")
	f.kcp.SetHook(func(r fakeapi.Request) *apierrors.StatusError {
		if r.Verb == "get" && r.Collection == schemasPath {
			return apierrors.NewGenericServerResponse(404, "get", schema.GroupResource{}, "", "", 0, true)
		}
		return nil
	})
	f.putImport("widgets", "colour: {type: string}")
	f.awaitFailures("widgets.example.com PublishFailed")
	f.kcp.SetHook(nil)
	if raw := f.awaitSchema("widgets", "colour"); !strings.Contains(raw, "size") {
		t.Errorf("the schema is %s", raw)
	}
}

func TestOnlyADetachEndsATargetsSay(t *testing.T) {
	for value, active := range map[string]bool{"": true, "false": true, "true": true, "remvoe": true, " Orphan": false, "remove": false} {
		target, err := kube.Decode(fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}},"status":{"lastSyncerHeartbeatTime":"2026-01-01T00:00:00Z"}}`,
			workload.AnnotationDetach, value))
		if must(t, err); isActive(target) != active {
			t.Errorf("with detach=%q a target is active: %t", value, !active)
		}
	}
}

func TestADamagedRevisionCostsARestoredExportNoField(t *testing.T) {
	f := newFixture(t, "v1alpha1")
	f.putImport("widgets", "size: {type: integer}")
	f.start()
	f.awaitSchema("widgets", "size")
	f.putImport("widgets", "colour: {type: string}")
	f.awaitSchema("widgets", "colour")
	f.stop()

	listed, err := f.export().schemas()
	must(t, err)
	latest := fakeapi.Get[resourceSchema](f.kcp, schemasPath, listed[schema.GroupResource{Group: "example.com", Resource: "widgets"}])
	latest.Annotations[annotationRevision] = "false"
	text, err := json.Marshal(latest)
	must(t, err)
	f.kcp.Put(schemasPath, string(text))
	f.putExport()
	f.putImport("widgets", "shape: {type: string}")
	f.start()
	if raw := f.awaitSchema("widgets", "shape"); !strings.Contains(raw, "size") || !strings.Contains(raw, "colour") {
		t.Errorf("the schema is %s", raw)
	}
}
