package apiimporter

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/apischema"
	"github.com/syncer/syncer/test/fakeapi"
)

const (
	importsPath      = "/apis/apiresource.kcp.io/v1alpha1/apiresourceimports"
	targetsPath      = "/apis/workload.kcp.io/v1alpha1/synctargets"
	crdsPath         = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	deploymentImport = "deployments.west.v1.apps"
	widgetImport     = "widgets.west.v1.a.example.com"
)

type fixture struct {
	t            *testing.T
	kcp, cluster *fakeapi.Server
	config       Config
	importer     *Importer
	stop         func()

	mu       sync.Mutex
	passes   int
	failures []Failure
}

func resourceList(resources ...string) string {
	var items []string
	for _, resource := range resources {
		name, kind, _ := strings.Cut(resource, " ")
		items = append(items, fmt.Sprintf(`{"name":%q,"kind":%q,"namespaced":true,"verbs":["watch"]}`, name, kind))
	}
	return `{"resources":[` + strings.Join(items, ",") + `]}`
}

func newFixture(t *testing.T, resources ...string) *fixture {
	f := &fixture{t: t, kcp: fakeapi.Start(t), cluster: fakeapi.Start(t)}
	f.config = Config{
		Upstream: f.kcp.Config(), Downstream: f.cluster.Config(), Target: workload.Identity{Name: "west", UID: "west-uid"},
		Resources: resources, PollInterval: 20 * time.Millisecond, Report: f.record,
	}
	f.kcp.Put(targetsPath, "{apiVersion: workload.kcp.io/v1alpha1, kind: SyncTarget, metadata: {name: west, uid: west-uid}}")
	var groups []string
	for _, group := range []string{"apps", "a.example.com", "b.example.com"} {
		groups = append(groups, fmt.Sprintf(`{"name":%q,"versions":[{"version":"v1"}]}`, group))
	}
	f.cluster.SetDocument("/apis", `{"groups":[`+strings.Join(groups, ",")+`]}`)
	f.cluster.SetDocument("/api/v1", resourceList("secrets Secret"))
	f.cluster.SetDocument("/apis/apps/v1", resourceList("deployments Deployment", "deployments/status Deployment", "deployments/scale Scale"))
	f.cluster.SetDocument("/openapi/v3", `{"paths":{"apis/apps/v1":{"serverRelativeURL":"/openapi/v3/apis/apps/v1?hash=1"}}}`)
	f.cluster.SetDocument("/openapi/v3/apis/apps/v1", appsJSON(t))
	return f
}

func (f *fixture) start() {
	var err error
	f.importer, err = New(f.config)
	must(f.t, err)
	f.stop = fakeapi.Run(f.t, f.importer.Run)
}

func (f *fixture) record(failures []Failure) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.passes, f.failures = f.passes+1, failures
}

func (f *fixture) reported() (int, []Failure) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.passes, f.failures
}

// awaitFailures waits for a later pass that reports exactly these, each as "resource reason".
func (f *fixture) awaitFailures(want ...string) []Failure {
	f.t.Helper()
	start, failures := f.reported()
	fakeapi.Eventually(f.t, fmt.Sprintf("the failures are %q", want), func() bool {
		var passes int
		passes, failures = f.reported()
		return passes > start+1 && slices.EqualFunc(failures, want, func(got Failure, want string) bool { return got.Resource+" "+got.Reason == want })
	})
	return failures
}

func (f *fixture) imported(name string) *apiresource.APIResourceImport {
	return fakeapi.Get[apiresource.APIResourceImport](f.kcp, importsPath, name)
}

func (f *fixture) awaitImport(name, text string) {
	f.t.Helper()
	fakeapi.Eventually(f.t, name+" has "+text, func() bool {
		stored := f.imported(name)
		return stored != nil && strings.Contains(string(stored.Spec.OpenAPIV3Schema.Raw), text)
	})
}

func (f *fixture) installWidgets(group, fields string) {
	f.cluster.SetDocument("/apis/"+group+"/v1", resourceList("widgets Widget"))
	f.cluster.Put(crdsPath, fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.%s},
		spec: {group: %[1]s, scope: Namespaced, names: {plural: widgets, kind: Widget},
		versions: [{name: v1, served: true, schema: {openAPIV3Schema: {type: object, properties: {%s}}}}]}}`, group, fields))
}

func (f *fixture) breakPath(path string) {
	f.cluster.SetHook(func(r fakeapi.Request) *apierrors.StatusError {
		if r.Path == path {
			return apierrors.NewServiceUnavailable("no backend")
		}
		return nil
	})
}

func TestEverySpellingGivesOneImport(t *testing.T) {
	f := newFixture(t, "deployments", "Deployment.apps, DEPLOYMENTS.APPS", "secrets", "Secret")
	f.start()
	f.awaitFailures()
	stored := f.imported(deploymentImport)
	if stored == nil || !stored.Spec.SubResources.Contains("scale") || stored.OwnerReferences[0].UID != "west-uid" {
		t.Errorf("the import is %+v", stored)
	}
	if writes := f.kcp.Count(fakeapi.Request.IsWrite); writes != 1 {
		t.Errorf("%d writes, want 1", writes)
	}
}

func TestNothingIsFetchedOrWrittenAgain(t *testing.T) {
	f := newFixture(t, "deployments", "widgets")
	f.installWidgets("a.example.com", "size: {type: integer}")
	f.start()
	f.awaitFailures()
	fetches := func() int {
		return f.cluster.Count(func(r fakeapi.Request) bool {
			return r.Path == "/openapi/v3/apis/apps/v1" || r.Verb == "get" && r.Name != ""
		})
	}
	f.awaitFailures()
	before := fetches()
	f.awaitFailures()
	if after := fetches(); after != before {
		t.Errorf("%d schemas were fetched again", after-before)
	}
	f.stop()
	f.start()
	f.awaitFailures()
	if writes := f.kcp.Count(fakeapi.Request.IsWrite); writes != 2 {
		t.Errorf("%d writes, want the 2 creations", writes)
	}
}

func TestBrokenUnrelatedGroupDoesNotMatter(t *testing.T) {
	f := newFixture(t, "deployments", "widgets")
	f.installWidgets("a.example.com", "")
	f.breakPath("/apis/b.example.com/v1")
	f.start()
	f.awaitFailures()
	if f.imported(deploymentImport) == nil || f.imported(widgetImport) == nil {
		t.Error("an import is missing")
	}
}

func TestFailingGroupIsNamedAndWithdrawsNothing(t *testing.T) {
	f := newFixture(t, "deployments.apps", "widgets.a.example.com")
	f.start()
	f.awaitImport(deploymentImport, "replicas")
	f.breakPath("/apis/apps/v1")
	f.installWidgets("a.example.com", "")
	failures := f.awaitFailures("deployments.apps DiscoveryFailed")
	if !strings.Contains(failures[0].Message, "apps/v1") || f.imported(deploymentImport) == nil || f.imported(widgetImport) == nil {
		t.Errorf("the group is not named, or an import is missing: %+v", failures)
	}
	f.cluster.SetHook(nil)
	f.awaitFailures()
}

func TestAmbiguousAndUnknownNamesAreReported(t *testing.T) {
	f := newFixture(t, "widgets", "gadgets")
	f.installWidgets("a.example.com", "")
	f.installWidgets("b.example.com", "")
	f.start()
	failures := f.awaitFailures("gadgets Unsupported", "widgets Ambiguous")
	if !strings.Contains(failures[1].Message, "widgets.a.example.com or widgets.b.example.com") {
		t.Errorf("the message is %q", failures[1].Message)
	}
}

func TestCRDIsFollowedByWatching(t *testing.T) {
	f := newFixture(t, "widgets.a.example.com")
	f.config.PollInterval = time.Hour
	f.installWidgets("a.example.com", "size: {type: integer}")
	f.start()
	f.awaitImport(widgetImport, "size")
	f.installWidgets("a.example.com", "colour: {type: string}")
	f.awaitImport(widgetImport, "colour")

	f.cluster.Delete(crdsPath, "widgets.a.example.com")
	f.awaitFailures("widgets.a.example.com Unsupported")
	if f.imported(widgetImport) == nil {
		t.Error("the import went with the CRD")
	}
}

func TestInvalidSchemaFailsAlone(t *testing.T) {
	f := newFixture(t, "widgets", "deployments")
	f.installWidgets("a.example.com", "size: {description: no type}")
	f.start()
	f.awaitFailures("widgets.a.example.com InvalidSchema")
	if f.imported(widgetImport) != nil || f.imported(deploymentImport) == nil {
		t.Error("want only Deployments imported")
	}
}

func TestExtraResourceIsImportedAndRepaired(t *testing.T) {
	f := newFixture(t)
	f.config.PollInterval = time.Hour
	f.start()
	f.importer.SetExtraResources([]schema.GroupResource{{Group: "apps", Resource: "deployments"}})
	f.awaitImport(deploymentImport, "replicas")
	f.kcp.Delete(importsPath, deploymentImport)
	f.awaitImport(deploymentImport, "replicas")
}

func TestDeletedTargetGetsNoImports(t *testing.T) {
	f := newFixture(t, "deployments.apps")
	f.kcp.Delete(targetsPath, "west")
	f.start()
	f.awaitFailures("apiresourceimports PublishFailed")
	if writes := f.kcp.Count(fakeapi.Request.IsWrite); writes != 0 {
		t.Errorf("%d writes", writes)
	}
}

func TestLegacyImportOnlyGrows(t *testing.T) {
	f := newFixture(t, "widgets.a.example.com")
	f.config.Legacy = true
	f.kcp.SetHook(func(r fakeapi.Request) *apierrors.StatusError {
		if r.Verb == "create" {
			judged := []any{map[string]any{"type": "Compatible", "status": "True"}}
			if err := unstructured.SetNestedSlice(r.Object.Object, judged, "status", "conditions"); err != nil {
				return apierrors.NewInternalError(err)
			}
		}
		return nil
	})
	f.installWidgets("a.example.com", "size: {type: integer}")
	f.start()
	f.awaitImport(widgetImport, "size")

	f.installWidgets("a.example.com", "colour: {type: string}")
	failures := f.awaitFailures("widgets.a.example.com Incompatible")
	if !strings.Contains(failures[0].Message, ".size was removed") {
		t.Errorf("the message is %q", failures[0].Message)
	}
	f.awaitImport(widgetImport, `"colour":{"type":"string"},"size"`)
	deletes := func(name string) int {
		return f.kcp.Count(func(r fakeapi.Request) bool { return r.Verb == "delete" && r.Name == name })
	}
	if deletes(twinPrefix+widgetImport) != 1 || deletes(widgetImport) != 0 {
		t.Error("want the twin deleted once, and the import never")
	}
}

func TestADeniedWriteParksTheOthers(t *testing.T) {
	f := newFixture(t, "deployments", "widgets.a.example.com", "widgets.b.example.com")
	f.installWidgets("a.example.com", "")
	f.installWidgets("b.example.com", "")
	f.kcp.SetHook(func(r fakeapi.Request) *apierrors.StatusError {
		if r.IsWrite() {
			return apierrors.NewForbidden(schema.GroupResource{Resource: r.Resource()}, "", errors.New(`User "syncer" cannot create`))
		}
		return nil
	})
	f.start()
	f.awaitFailures("deployments.apps PublishFailed", "widgets.a.example.com PublishFailed", "widgets.b.example.com PublishFailed")
	f.stop()
	if passes, _ := f.reported(); f.kcp.Count(fakeapi.Request.IsWrite) >= 3*passes {
		t.Errorf("%d denied writes in %d passes", f.kcp.Count(fakeapi.Request.IsWrite), passes)
	}
}

func TestAnEditedScaleAnnotationIsRepaired(t *testing.T) {
	f := newFixture(t, "widgets.a.example.com")
	f.config.PollInterval = time.Hour
	f.installWidgets("a.example.com", "size: {type: integer}")
	f.start()
	f.awaitImport(widgetImport, "size")
	edited := *fakeapi.Get[unstructured.Unstructured](f.kcp, importsPath, widgetImport)
	edited.SetAnnotations(map[string]string{apischema.AnnotationScale: "false"})
	text, err := edited.MarshalJSON()
	must(t, err)
	f.kcp.Put(importsPath, string(text))
	fakeapi.Eventually(t, "the annotation is gone", func() bool { return f.imported(widgetImport).Annotations[apischema.AnnotationScale] == "" })
}
