package diagnose

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/cli/capability"
	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func healthyTrace() *Trace {
	w := &Workspace{Run: testRun(), Bindings: Read([]Binding{healthyBinding()}, nil), Served: Read([]string{"configmaps", "deployments.apps", "pods", "secrets"}, nil)}
	o := healthyDeployment()
	return &Trace{Workspace: w, Resource: o.Resource, Namespace: o.Namespace, Name: o.Name, Object: Read(o, nil), Home: Read(placedNamespace(), nil)}
}

func (t *Trace) becomes(o *Object) { t.Object.Value, t.Resource = o, o.Resource }

func (t *Trace) onV011() {
	t.Can, t.Home.Value.Labels = capability.V011, map[string]string{workload.LabelStatePrefix + west.Key(): workload.StateSync}
	t.Placements.Value = []Placement{{Name: "p", Conditions: []workload.Condition{{Type: "Scheduled", Status: "True"}}}}
}

func (t *Trace) detach(value string) {
	target := healthyLocation().first().SyncTarget
	target.Annotations[workload.AnnotationDetach] = value
	t.Targets = []*workload.SyncTarget{target}
}

func TestTrace(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Trace, *Object)
		want   expectation
	}{
		"healthy":          {func(*Trace, *Object) {}, expectation{OK, "sync", "taken up by west", 0}},
		"healthy on v0.11": {func(t *Trace, _ *Object) { t.onV011() }, expectation{OK, "placement", "the target with key " + west.Key(), 0}},
		"unknown kind":     {func(t *Trace, _ *Object) { t.Resource = schema.GroupResource{} }, expectation{Failed, "kind", "no such kind", 2}},
		"broken discovery": {func(t *Trace, _ *Object) { t.Resource, t.Served.Err = schema.GroupResource{}, errDenied }, expectation{Unchecked, "kind", "denied", 3}},
		"a Pod on v0.11":   {func(t *Trace, _ *Object) { t.onV011(); t.Resource = schema.GroupResource{Resource: "pods"} }, expectation{Failed, "kind", "no Pod", 2}},
		"hidden bindings":  {func(t *Trace, _ *Object) { t.Bindings = Fact[[]Binding]{Err: errDenied} }, expectation{OK, "sync", "west", 3}},
		"hidden object":    {func(t *Trace, _ *Object) { t.Object = Fact[*Object]{Err: errDenied} }, expectation{Unchecked, "object", "denied", 3}},
		"no namespace":     {func(t *Trace, _ *Object) { t.Object.Value, t.Home.Value = nil, nil }, expectation{Failed, "object", "nor does that namespace", 2}},
		"a rejected claim": {func(t *Trace, _ *Object) { t.Bindings.Value[0].Claims = acceptingAllBut("secrets") }, expectation{Failed, "binding", "bind root:loc", 2}},
		"a quota": {func(t *Trace, o *Object) {
			b, claim := &t.Bindings.Value[0], consent.Claim{Resource: "resourcequotas", State: consent.Accepted, All: true}
			t.Resource, o.Finalizers, b.Offered, b.Claims = kube.Quotas, nil, append(b.Offered, claim), new(append(*acceptingAllBut(""), claim))
		}, expectation{Skipped, "sync", "shows no error", 0}},
		"a quota whose claim is open": {func(t *Trace, _ *Object) {
			t.Resource, t.Bindings.Value[0].Offered = kube.Quotas, consent.Claims{{Resource: "resourcequotas"}}
		}, expectation{Failed, "kind", "bind root:loc", 2}},
		"no Placement":    {func(t *Trace, _ *Object) { t.onV011(); t.Placements.Value = nil }, expectation{Failed, "scheduling", "no Placement", 2}},
		"an empty export": {func(t *Trace, _ *Object) { t.Bindings.Value = append(t.Bindings.Value, Binding{Phase: "Bound"}) }, expectation{Failed, "binding", "offers no API", 2}},
		"one on v0.11": {func(t *Trace, _ *Object) {
			t.onV011()
			t.Bindings.Value = append(t.Bindings.Value, Binding{Phase: "Bound"})
		}, expectation{OK, "binding", "adds no API", 0}},
		"evicted": {func(t *Trace, _ *Object) {
			t.onV011()
			t.Home.Value.Annotations[workload.AnnotationRemovalPrefix+west.Key()] = "then"
		}, expectation{Failed, "placement", "taking it off", 2}},
		"excluded": {func(t *Trace, _ *Object) { t.Home.Value.Annotations[workload.AnnotationExclude] = "true" }, expectation{Failed, "placement", "exclude-", 2}},
		"the binding's selector": {func(t *Trace, _ *Object) {
			place(t.Home.Value, workload.Placement{Reason: "none matches the selector"})
		},
			expectation{Failed, "placement", "bind root:loc --selector=", 2}},
		"moving": {func(t *Trace, _ *Object) {
			place(t.Home.Value, workload.Placement{Target: &workload.Grant{Name: "west"}, Next: &workload.Grant{}, Arrival: workload.Arrival{Awaiting: "db"}})
		}, expectation{Waiting, "placement", "waiting for db", 4}},
		"new":          {func(_ *Trace, o *Object) { o.Finalizers, o.CreationTimestamp = nil, justNow }, expectation{Waiting, "sync", "west has not taken it up", 4}},
		"not taken up": {func(_ *Trace, o *Object) { o.Finalizers = []string{workload.FinalizerPrefix + "other"} }, expectation{Failed, "sync", "west has not taken it up", 2}},
		"a ConfigMap":  {func(t *Trace, _ *Object) { t.becomes(object("configmaps", "metadata: {name: c}")) }, expectation{Skipped, "sync", "cannot be seen", 0}},
		"its error": {func(t *Trace, _ *Object) {
			t.becomes(object("configmaps", "metadata: {name: c, annotations: {workload.kcp.io/error: too big}}"))
		}, expectation{Failed, "sync", "too big", 2}},
		"behind": {func(_ *Trace, o *Object) { o.Generation++ }, expectation{Failed, "status", "not yet 3", 2}},
		"just edited": {func(_ *Trace, o *Object) {
			o.Generation, o.ManagedFields = 3, []metav1.ManagedFieldsEntry{{Time: &justNow}}
		},
			expectation{Waiting, "status", "not yet 3", 4}},
		"no pod made":    {func(_ *Trace, o *Object) { o.Status.Replicas, o.Status.ReadyReplicas = 0, 0 }, expectation{Failed, "status", "0 of 1 replica ready", 2}},
		"paused rollout": {func(_ *Trace, o *Object) { o.Spec.Paused, o.Status.ReadyReplicas = true, 0 }, expectation{Warning, "status", "rollout resume", 0}},
		"not ready":      {func(_ *Trace, o *Object) { o.Status.ReadyReplicas = 0 }, expectation{Failed, "status", "0 of 1 replica ready", 2}},
		"autoscaled":     {func(_ *Trace, o *Object) { o.Spec.Replicas = new(int64(5)) }, expectation{OK, "status", "1 of 1", 0}},
		"kept":           {func(_ *Trace, o *Object) { o.Annotations[workload.AnnotationKeep] = "Yes" }, expectation{Warning, "kept", "keep-", 0}},
		"held by another": {func(_ *Trace, o *Object) { o.DeletionTimestamp, o.Finalizers = &longAgo, append(o.Finalizers, "it's") },
			expectation{Failed, "deletion", `"path":"/metadata/finalizers/1","value":"it'\''s"`, 2}},
		"its fate": {func(*Trace, *Object) {}, expectation{OK, "fate", "west keeps its copy up to date, because " + string(lifecycle.PlacedHere), 0}},
		"an unreadable placement": {func(t *Trace, _ *Object) { t.Home.Value.Annotations[west.PlacementAnnotation()] = `{"reason":"x"}` },
			expectation{Warning, "fate", "changes nothing, because " + string(lifecycle.NotPlaced), 2}},
		"placed elsewhere": {func(t *Trace, _ *Object) {
			place(t.Home.Value, workload.Placement{Target: &workload.Grant{Name: "east"}})
		},
			expectation{Warning, "fate", "deletes its copy, because " + string(lifecycle.PlacedElsewhere), 2}},
		"a hidden namespace": {func(t *Trace, _ *Object) { t.Bindings.Value[0].Claims = acceptingAllBut("namespaces") },
			expectation{Warning, "fate", string(lifecycle.ClaimNotAccepted), 2}},
		"orphaned":        {func(t *Trace, _ *Object) { t.detach("orphan") }, expectation{Warning, "fate", "lets go of it, because " + string(lifecycle.Orphaned), 0}},
		"detach is false": {func(t *Trace, _ *Object) { t.detach("false") }, expectation{OK, "fate", string(lifecycle.PlacedHere), 0}},
		"paused":          {func(_ *Trace, o *Object) { o.Annotations[workload.AnnotationPaused] = "true" }, expectation{Warning, "paused", "paused-", 0}},
		"a mistyped keep": {func(_ *Trace, o *Object) { o.Annotations[workload.AnnotationKeep] = "ture" }, expectation{Warning, "kept", "keep-", 0}},
		"deleted":         {func(_ *Trace, o *Object) { o.DeletionTimestamp = &longAgo }, expectation{Failed, "deletion", "west, which deletes its copy", 2}},
		"deleted and kept": {func(_ *Trace, o *Object) {
			o.DeletionTimestamp, o.Annotations[workload.AnnotationKeep] = &longAgo, "true"
		},
			expectation{Failed, "deletion", "west, which leaves its copy running", 2}},
		"outlived its namespace": {func(t *Trace, o *Object) { t.Home.Value, o.DeletionTimestamp = nil, &longAgo },
			expectation{Failed, "outlived", "kubectl create namespace shop && kubectl delete namespace shop", 2}},
		"a source with a mirror's label": {func(t *Trace, _ *Object) {
			t.Bindings.Value[0].Resources = []string{"pods"}
			t.becomes(object("pods", `{kind: Pod, metadata: {name: p, labels: {`+workload.LabelMirror+`: key}, finalizers: [`+west.Finalizer()+`]}}`))
		}, expectation{OK, "sync", "taken up by west", 0}},
		"only its own pods": {func(t *Trace, _ *Object) {
			t.Mirrors.Value = []*Object{
				object("replicasets.apps", `{kind: ReplicaSet, metadata: {uid: set, ownerReferences: [{uid: web}]}}`),
				object("pods", `{kind: Pod, metadata: {name: own, ownerReferences: [{uid: set}]}}`),
				object("pods", `{kind: Pod, metadata: {name: other, ownerReferences: [{uid: else}]}}`),
			}
		}, expectation{Warning, "pods", "0 of 1 ", 0}},
		"a free-form status": {func(t *Trace, _ *Object) {
			t.becomes(object("deployments.apps", `{metadata: {name: w}, status: {phase: 1, conditions: [{type: workload.kcp.io/Synced, status: "False", message: bad, lastTransitionTime: 1}]}}`))
		}, expectation{Failed, "sync", "bad", 2}},
	} {
		t.Run(name, func(t *testing.T) {
			trace := healthyTrace()
			c.change(trace, trace.Object.Value)
			c.want.require(t, trace.Check())
		})
	}
}

func TestAWorkspaceListsAFewTroubledObjectsAndCountsTheRest(t *testing.T) {
	w := healthyTrace().Workspace
	w.Namespaces.Value = []*Object{placedNamespace()}
	w.Objects = map[string]Fact[[]*Object]{"deployments.apps": {Value: []*Object{healthyDeployment()}}}
	expectation{OK, "object", "1 object", 0}.require(t, w.Check())

	w.Objects["secrets"] = Fact[[]*Object]{Err: errDenied}
	expectation{Unchecked, "object", "denied", 3}.require(t, w.Check())

	var stuck []*Object
	for i := range maxDetails + 3 {
		stuck = append(stuck, object("deployments.apps", fmt.Sprintf("metadata: {name: web-%d, namespace: shop}", i)))
	}
	w.Objects["deployments.apps"] = Read(stuck, nil)
	expectation{Failed, "object", "trace deployments.apps/web-0 --namespace=shop", 2}.require(t, w.Check())
	expectation{Failed, "object", "and 3 more", 2}.require(t, w.Check())

	w.Namespaces = Fact[[]*Object]{Err: errDenied}
	expectation{Failed, "object", "a syncer has not taken it up", 2}.require(t, w.Check())
}
