package twins

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	registration "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/netpolicy"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/apis/workload"
)

const (
	toService = `clientConfig: {service: {namespace: system, name: hook}, caBundle: b3du}`
	toURL     = `clientConfig: {url: "https://hook.test"}`
)

var west = workload.Identity{Cluster: "location", Name: "west", UID: "1"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func toJSON(text string) []byte { return must(yaml.YAMLToJSON([]byte(text))) }

func decode[T any](data []byte) (value T) {
	err := json.Unmarshal(data, &value)
	return must(value, err)
}

func object(data []byte) *kube.Object { return must(kube.Decode(data)) }

func webhook(name, resource string, fields ...string) string {
	return fmt.Sprintf(`{name: %s, rules: [{operations: ["*"], apiGroups: ["*"], apiVersions: [v1], resources: [%s]}], %s}`, name, resource, strings.Join(fields, ", "))
}

func original(sort, name string, webhooks ...string) []byte {
	return toJSON(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: %sWebhookConfiguration, metadata: {name: %s, uid: %[2]s, resourceVersion: "7"},
  webhooks: [%s]}`, sort, name, strings.Join(webhooks, ", ")))
}

func shop(originals ...[]byte) Workspace {
	w := Workspace{
		Name: "shop", Exported: []schema.GroupResource{kube.Deployments, kube.Pods},
		Gateway: Gateway{URL: "https://gateway.test", CA: []byte("gateway"), Passes: []route.Pass{route.PassOf(west)}},
	}
	for _, data := range originals {
		w.Originals = append(w.Originals, Read(object(data)))
	}
	return w
}

// hookAt returns the hook that west takes a call for, or none.
func hookAt(way registration.WebhookClientConfig) route.Hook {
	passes := route.ParsePasses(strings.TrimPrefix(*way.URL, "https://gateway.test"+route.AdmissionPrefix))
	if hook, genuine := route.PassOf(west).HookOf(passes[0].Token); genuine && way.Service == nil && string(way.CABundle) == "gateway" {
		return hook
	}
	return route.Hook{}
}

func hooksOf(twins []Configuration) (hooks []string) {
	for _, twin := range twins {
		for _, w := range twin.Webhooks {
			hooks = append(hooks, fmt.Sprint(twin.Name, " ", hookAt(w.ClientConfig)))
		}
	}
	return hooks
}

func TestWebhooksThatNameAServiceGetTwins(t *testing.T) {
	w := shop(
		original("Mutating", "inject", webhook("a", "pods", toService), webhook("b", "secrets", toService), webhook("c", "secrets", toURL)),
		original("Validating", "policy", webhook("d", "deployments", toService), webhook("e", "deployments", toURL)),
	)
	plan := w.Plan()
	if diff := cmp.Diff([]string{
		"inject.relayed {m shop inject a}", "inject.relayed {m shop inject b}", "policy.relayed {v shop policy d}",
		"tenant-shop.inject {M shop inject a}", "tenant-shop.policy {V shop policy d}",
	}, hooksOf(slices.Concat(plan.Own, plan.InLocation))); diff != "" {
		t.Error(diff)
	}
	if len(plan.Warnings) != 1 || !strings.Contains(plan.Warnings["policy"], "webhook e names a URL") {
		t.Errorf("the warnings are %v", plan.Warnings)
	}
	w.Originals[0].Labels = plan.Own[0].Labels
	if twin := plan.Own[0]; !twin.IsTwin() || w.Originals[0].IsTwin() || twin.OwnerReferences[0].UID != "inject" {
		t.Errorf("the twin %v is not told from its original, or not owned by it", twin.ObjectMeta)
	}
}

func TestTwinInTheLocationSeesOnlyItsWorkspace(t *testing.T) {
	w := shop(original("Validating", "policy", webhook("a", "pods", toService,
		`failurePolicy: Ignore, timeoutSeconds: 3, objectSelector: {matchLabels: {app: web}}, matchConditions: [{name: mine, expression: costly()}]`)))
	twin, own := w.Plan().InLocation[0].Webhooks[0], w.onlyOwnObjects()
	for _, ours := range append([]registration.MatchCondition{own, notBySyncer}, route.OnlyChangesOfCopies...) {
		if !slices.Contains(twin.MatchConditions, ours) {
			t.Errorf("it lacks the condition %s", ours.Name)
		}
	}
	if got := twin.MatchConditions[len(twin.MatchConditions)-1].Expression; !strings.HasPrefix(got, own.Expression+" ? (\ncostly()") || !strings.Contains(got, `== "shop"`) {
		t.Errorf("the tenant's condition is %s", got)
	}
	if *twin.FailurePolicy != registration.Ignore || *twin.TimeoutSeconds != 3 || twin.ObjectSelector.MatchLabels["app"] != "web" {
		t.Errorf("it has lost a setting of the tenant's: %v", twin)
	}
}

func TestLongNamesGiveValidAndDistinctTwins(t *testing.T) {
	long := strings.Repeat("a.", 125)
	plan := shop(original("Mutating", long+"x", webhook("a", "pods", toService)), original("Mutating", long+"y", webhook("a", "pods", toService))).Plan()
	for _, twins := range [][]Configuration{plan.Own, plan.InLocation} {
		if problems := validation.IsDNS1123Subdomain(twins[0].Name); len(problems) > 0 || twins[0].Name == twins[1].Name {
			t.Errorf("%s and %s: %v", twins[0].Name, twins[1].Name, problems)
		}
	}
}

func TestOnlySixteenWebhooksSeeExportedKinds(t *testing.T) {
	originals := [][]byte{original("Mutating", "other-kinds", webhook("a", "secrets", toService))}
	for i := range 17 {
		originals = append(originals, original("Validating", fmt.Sprint("policy-", i), webhook("a", "pods", toService)))
	}
	plan := shop(originals...).Plan()
	if len(plan.InLocation) != 16 || len(plan.Own) != 18 || len(plan.Warnings) != 1 || !strings.Contains(plan.Warnings["policy-16"], "since 16 others are") {
		t.Errorf("there are %d twins in the location and %d in the workspace, with the warnings %v", len(plan.InLocation), len(plan.Own), plan.Warnings)
	}
}

func TestExportedRulesKeepOnlyCreatesAndUpdates(t *testing.T) {
	for rule, want := range map[string]string{
		`{operations: ["*"], apiGroups: ["*"], resources: ["*/*"]}`:                  "[CREATE UPDATE][apps][deployments][CREATE UPDATE][][pods]",
		`{operations: [UPDATE, DELETE], apiGroups: [apps], resources: ["*"]}`:        "[UPDATE][apps][deployments]",
		`{operations: [CREATE], apiGroups: [""], resources: ["pods/*", secrets]}`:    "[CREATE][][pods]",
		`{operations: [DELETE, CONNECT], apiGroups: ["*"], resources: ["*"]}`:        "",
		`{operations: ["*"], apiGroups: ["*"], resources: [pods/status, "*/scale"]}`: "",
		`{operations: ["*"], apiGroups: [example.com], resources: [pods]}`:           "",
	} {
		var got string
		for _, kept := range exportedRules([]registration.RuleWithOperations{decode[registration.RuleWithOperations](toJSON(rule))}, shop().Exported) {
			got += fmt.Sprintf("%v%v%v", kept.Operations, kept.APIGroups, kept.Resources)
		}
		if got != want {
			t.Errorf("%s gives %s, want %s", rule, got, want)
		}
	}
}

func TestSilencingChangesNoTwinAndCanBeUndone(t *testing.T) {
	written := original("Mutating", "inject", webhook("a", "pods", toService, "newField: kept"),
		webhook("b", "pods", toService, `matchConditions: [{name: mine, expression: "true"}]`), webhook("c", "pods", toURL))
	patched := func(data []byte, patch kube.Map) []byte {
		return must(jsonpatch.MergePatch(data, must(json.Marshal(patch))))
	}
	patch := Silence(object(written), true, "careful")
	silenced := patched(written, patch)
	if pinned := object(must(json.Marshal(patch))); pinned.ResourceVersion != "7" || pinned.Annotations[workload.AnnotationWarning] != "careful" {
		t.Errorf("the patch has the metadata %v", patch["metadata"])
	}
	for _, w := range Read(object(silenced)).Webhooks {
		if Silenced(w) != (w.Name != "c") {
			t.Errorf("%s is silenced: %t", w.Name, Silenced(w))
		}
	}
	if again := Silence(object(silenced), true, "careful"); again != nil {
		t.Errorf("it is patched again, with %v", again)
	}
	newCA := []byte(strings.ReplaceAll(string(silenced), "b3du", "bmV3"))
	if diff := cmp.Diff(shop(written).Plan(), shop(newCA).Plan()); diff != "" {
		t.Errorf("silencing, or a new CA, changes the twins:\n%s", diff)
	}
	restored := object(patched(silenced, Silence(object(silenced), false, "")))
	if diff := cmp.Diff(object(written).Content(), restored.Content()); diff != "" || len(restored.Annotations) > 0 {
		t.Errorf("it is left with the annotations %v, and:\n%s", restored.Annotations, diff)
	}
}

func TestPodsDependOnTheGatewayOnlyAsFarAsTheirWebhooksAsk(t *testing.T) {
	const meshed = `namespaceSelector: {matchLabels: {mesh: "on"}}`
	cluster := Cluster{Target: west, Namespaces: []netpolicy.Namespace{{Real: "kcp-c"}, {Real: "kcp-b", Labels: map[string]string{"mesh": "on"}}, {Real: "kcp-a"}}}
	lenient := webhook("a", "pods", toService, meshed, "failurePolicy: Ignore, timeoutSeconds: 3")
	for name, tc := range map[string]struct {
		webhooks []string
		policy   registration.FailurePolicyType
		seconds  int32
		spared   string
	}{
		"none for pods":       {webhooks: []string{webhook("a", "deployments", toService)}},
		"one that may fail":   {[]string{lenient, webhook("b", "deployments", toService)}, registration.Ignore, 5, ",kubernetes.io/metadata.name notin (kcp-a,kcp-c)"},
		"one with defaults":   {[]string{lenient, webhook("b", "pods", toService)}, registration.Fail, 15, ""},
		"the longest allowed": {[]string{lenient, webhook("b", "pods", toService, "timeoutSeconds: 30")}, registration.Fail, 30, ""},
	} {
		w := shop(original("Mutating", "inject", tc.webhooks...))
		configuration, needed := w.PodWebhook(w.Plan(), cluster)
		if needed != (tc.policy != "") {
			t.Errorf("%s: it is needed: %t", name, needed)
		}
		if !needed {
			continue
		}
		got, want := configuration.Webhooks[0], must(metav1.ParseToLabelSelector(workload.LabelTenant+"="+west.TenantID("shop")+tc.spared))
		if selector := metav1.FormatLabelSelector(got.NamespaceSelector); selector != metav1.FormatLabelSelector(want) || *got.FailurePolicy != tc.policy ||
			*got.TimeoutSeconds != tc.seconds || hookAt(got.ClientConfig) != (route.Hook{Sort: route.NewPod, Workspace: "shop"}) {
			t.Errorf("%s: it selects %s, with %s after %d s, for %v", name, selector, *got.FailurePolicy, *got.TimeoutSeconds, hookAt(got.ClientConfig))
		}
	}
}
