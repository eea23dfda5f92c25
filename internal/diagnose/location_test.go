package diagnose

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/cli/capability"
	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/apischema"
)

const sizeSchema = `{type: object, properties: {spec: {type: object, properties: {size: {type: integer}}}}}`

func heldLease() Fact[*coordinationv1.Lease] {
	return Read(&coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{
		HolderIdentity: new("one"), LeaseDurationSeconds: new(int32(10)), RenewTime: new(metav1.MicroTime(justNow)),
	}}, nil)
}

func healthySyncer(name, uid string) *Syncer {
	s := NewSyncer(parse[appsv1.Deployment](`{metadata: {name: ` + name + `, namespace: own}, spec: {template: {spec: {containers: [{name: sidecar},
  {image: "syncer:1", env: [{name: UID, value: ` + uid + `}], args: [--sync-target-name, west, "--sync_target_uid=$(UID)", --from-cluster=loc, -r, deployments.apps, --qps=7, --workers=2]}]}}}}`))
	s.Given, s.Lease, s.Access.Value = s.Resources(), heldLease(), &Access{User: "account"}
	s.Pods.Value = []*Object{object("pods", `{metadata: {name: one}, status: {phase: Running, conditions: [{type: Ready, status: "True"}]}}`)}
	return s
}

func healthyLocation() *Location {
	target := &workload.SyncTarget{
		ObjectMeta: metav1.ObjectMeta{Name: west.Name, UID: west.UID, Annotations: map[string]string{workload.AnnotationCluster: west.Cluster}},
		Status: workload.SyncTargetStatus{
			LastSyncerHeartbeatTime: &justNow,
			Conditions:              []workload.Condition{{Type: workload.ConditionSyncing, Status: "True"}, {Type: workload.ConditionDeletionsAllowed, Status: "True"}},
			SyncedResources:         []workload.SyncedResource{{Group: "apps", Resource: "deployments", State: workload.ResourceAccepted}},
		},
	}
	l := &Location{Run: testRun(), LogicalCluster: west.Cluster, Lease: heldLease(), Cluster: &Cluster{}}
	l.ClusterFlags = []string{"--context=west"}
	l.Targets = []*Target{{SyncTarget: target, Resources: Read([]string{"deployments.apps"}, nil), Access: Read(&Access{User: "account"}, nil)}}
	l.Imports.Value = []API{{Target: "west", Resource: "deployments.apps", Version: "v1", Schema: parse[apischema.Schema](sizeSchema)}}
	l.Exported.Value = []API{{Resource: "deployments.apps", Version: "v1", Schema: parse[apischema.Schema](sizeSchema)}}
	l.Export.Value, l.Endpoints.Value, l.Bindings.Value = &Export{}, []Endpoint{{URL: "https://shard"}}, []Binding{healthyBinding()}
	l.Namespaces.Value, l.Held.Value = []*Object{placedNamespace(), object("namespaces", `metadata: {name: kube-system}`)}, []*Object{healthyDeployment()}
	l.Cluster.Syncers.Value, l.Cluster.Served.Value = []*Syncer{healthySyncer(west.SyncerID(), "uid")}, []string{"deployments.apps"}
	return l
}

func (l *Location) first() *Target  { return l.Targets[0] }
func (l *Location) syncer() *Syncer { return l.Cluster.Syncers.Value[0] }
func (l *Location) silence()        { l.first().Status.LastSyncerHeartbeatTime = &longAgo }

func (l *Location) fail(conditionType, reason, message string) {
	c := workload.Condition{Type: conditionType, Status: corev1.ConditionFalse, Reason: reason, Message: message}
	l.first().Status.Conditions = append([]workload.Condition{c}, l.first().Status.Conditions...)
}

type locationCases map[string]struct {
	change func(*Location)
	want   expectation
}

func (cases locationCases) run(t *testing.T) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			l := healthyLocation()
			c.change(l)
			c.want.require(t, l.Check())
		})
	}
}

func TestAHealthyLocationHasOnlyPasses(t *testing.T) {
	for _, f := range healthyLocation().Check() {
		if f.Status != OK {
			t.Errorf("%+v", f)
		}
	}
}

func TestWhatCannotBeReadIsNeverPassed(t *testing.T) {
	for check, errs := range map[string]func(*Location) []*error{
		"access": func(l *Location) []*error { return []*error{&l.first().Access.Err} },
		"api":    func(l *Location) []*error { return []*error{&l.Imports.Err, &l.Exported.Err} },
		"export": func(l *Location) []*error { return []*error{&l.Export.Err} },
		"placer": func(l *Location) []*error { return []*error{&l.Lease.Err} }, "endpoint": func(l *Location) []*error { return []*error{&l.Endpoints.Err} },
		"binding": func(l *Location) []*error { return []*error{&l.Bindings.Err} }, "finalizers": func(l *Location) []*error { return []*error{&l.Held.Err} },
		"placement": func(l *Location) []*error { return []*error{&l.Namespaces.Err, &l.Bindings.Err} },
		"cluster":   func(l *Location) []*error { return []*error{&l.Cluster.Version.Err} }, "syncer": func(l *Location) []*error { return []*error{&l.Cluster.Syncers.Err} },
		"pods": func(l *Location) []*error { return []*error{&l.syncer().Pods.Err} }, "lease": func(l *Location) []*error { return []*error{&l.syncer().Lease.Err} },
		"rbac":       func(l *Location) []*error { return []*error{&l.syncer().Access.Err} },
		"apiservice": func(l *Location) []*error { return []*error{&l.Cluster.APIServices.Err} }, "namespace": func(l *Location) []*error { return []*error{&l.Cluster.Namespaces.Err} },
	} {
		for i := range errs(healthyLocation()) {
			l := healthyLocation()
			*errs(l)[i] = errDenied
			expectation{Unchecked, check, "denied", 3}.require(t, l.Check())
		}
	}
}

func TestTargetChecks(t *testing.T) {
	locationCases{
		"silent":           {(*Location).silence, expectation{Failed, "heartbeat", "60m ago", 2}},
		"stale conditions": {(*Location).silence, expectation{Unchecked, "conditions", "", 2}},
		"never heard of": {func(l *Location) { l.first().Status.LastSyncerHeartbeatTime, l.Cluster, l.ClusterFlags = nil, nil, nil },
			expectation{Failed, "heartbeat", `--syncer-image="${IMAGE:?}" --output-file=- | kubectl --context="${CLUSTER:?}" apply -f -`, 2}},
		"a wrong clock": {func(l *Location) { l.Now = longAgo.Time }, expectation{Warning, "heartbeat", "clock", 0}},
		"cordoned": {func(l *Location) { l.first().Spec.Unschedulable, l.KCPFlags = true, []string{"--context=a b"} },
			expectation{Warning, "target", "kubectl kcp workload uncordon west '--context=a b'", 0}},
		"damaged settings": {func(l *Location) { l.first().Resources = Fact[[]string]{Err: errDenied} }, expectation{Failed, "target", "sync-settings-", 2}},
		"denied in kcp": {func(l *Location) {
			l.first().Access.Value.Denied = []Right{{"get", "leases", "default"}, {"update", "leases", "default"}}
		},
			expectation{Failed, "access", "leases in namespace default: get, update", 2}},
		"own credentials": {func(l *Location) { l.first().OwnKubeconfig, l.first().Access.Value.Gone = true, true }, expectation{Failed, "access", "--kcp-kubeconfig=", 2}},
		"unknown user":    {func(l *Location) { l.first().Access.Value = nil }, expectation{Skipped, "access", "--kcp-user", 0}},
		"a tenant's mistake": {func(l *Location) { l.fail(workload.ConditionObjectsSynced, "ObjectsFailing", "1 objects:\nweb: bad") },
			expectation{Warning, "conditions", "web: bad", 0}},
		"an unknown reason": {func(l *Location) { l.fail("Other", "Novel", "why") }, expectation{Failed, "conditions", "why", 2}},
		"held deletions": {func(l *Location) {
			l.fail(workload.ConditionDeletionsAllowed, "BudgetExceeded", workload.HeldMessage("abc", "2 held", []string{"a", "b"}))
		}, expectation{Failed, "deletions", "held-deletions west --approve --digest=abc", 2}},
	}.run(t)
}

func TestAPIChecks(t *testing.T) {
	imported := func(l *Location, size string) {
		l.Imports.Value[0].Schema = parse[apischema.Schema](`{type: object, properties: {spec: {type: object, ` + size + `}}}`)
	}
	refused := func(l *Location) {
		l.Can, l.first().Status.SyncedResources[0].State = capability.V011, workload.ResourceIncompatible
	}
	locationCases{
		"not imported":     {func(l *Location) { l.Imports.Value[0].Target = "east" }, expectation{Failed, "api", "has not imported", 2}},
		"not exported":     {func(l *Location) { l.Exported.Value = nil }, expectation{Failed, "api", "tenants do not have it", 2}},
		"another version":  {func(l *Location) { l.Imports.Value[0].Version = "v2" }, expectation{Warning, "api", "lacks that version", 0}},
		"another type":     {func(l *Location) { imported(l, "properties: {size: {type: string}}") }, expectation{Warning, "api", "v1 .spec.size is integer in the export and string", 0}},
		"another field":    {func(l *Location) { imported(l, "properties: {size: {type: integer}, x: {type: string}}") }, expectation{Warning, "api", ".spec.x is in the cluster", 0}},
		"a free-form node": {func(l *Location) { imported(l, "x-kubernetes-preserve-unknown-fields: true") }, expectation{OK, "api", "deployments.apps", 0}},
		"a bound on v0.11": {func(l *Location) { refused(l); imported(l, "properties: {size: {type: integer, minimum: 1}}") }, expectation{Failed, "api", `.spec.size has minimum ""`, 2}},
		"a hidden export":  {func(l *Location) { refused(l); l.Exported.Err = errDenied }, expectation{Failed, "api", "not compared: denied", 2}},
		"kcp's own kind": {func(l *Location) {
			l.Cluster, l.first().Resources.Value, l.first().Native = nil, []string{"deployments.apps", "serviceaccounts"}, []string{"serviceaccounts"}
		}, expectation{OK, "api", "", 0}},
		"dropped": {func(l *Location) { l.first().Resources.Value = nil }, expectation{Failed, "api", "sync west --resources=deployments.apps", 2}},
		"never given": {func(l *Location) {
			l.first().Resources.Value, l.first().Status.SyncedResources[0].State = nil, workload.ResourceIncompatible
		}, expectation{Warning, "api", "not in this target's --resources", 0}},
	}.run(t)
}

func TestLocationChecks(t *testing.T) {
	locationCases{
		"no export":              {func(l *Location) { l.Export.Value = nil }, expectation{Failed, "export", "sync west", 2}},
		"no placer":              {func(l *Location) { l.Lease.Value.Spec.RenewTime.Time = longAgo.Time }, expectation{Failed, "placer", "no syncer holds", 2}},
		"a dead shard":           {func(l *Location) { l.Endpoints.Value[0].Err = errDenied }, expectation{Failed, "endpoint", "https://shard", 2}},
		"a closed shard":         {func(l *Location) { l.Endpoints.Value[0].Err = apierrors.NewUnauthorized("no") }, expectation{Unchecked, "endpoint", "", 3}},
		"a slice without a path": {func(l *Location) { l.Export.Value.HidesShards = true }, expectation{Failed, "export", "sync west", 2}},
		"a rejected claim":       {func(l *Location) { l.Bindings.Value[0].Claims = acceptingAllBut("secrets") }, expectation{Failed, "binding", "bind root:loc --server=https://kcp/clusters/tenant", 2}},
		"unplaced":               {func(l *Location) { place(l.Namespaces.Value[0], workload.Placement{Reason: "no room"}) }, expectation{Failed, "placement", "tenant|shop", 2}},
		"a young deletion":       {func(l *Location) { l.Held.Value[0].DeletionTimestamp = &justNow }, expectation{OK, "finalizers", "", 0}},
		"a dead holder":          {func(l *Location) { l.silence(); l.Held.Value[0].DeletionTimestamp = &longAgo }, expectation{Failed, "finalizers", "detach west --force", 2}},
		"a former holder":        {func(l *Location) { l.Targets, l.Imports.Value = nil, nil }, expectation{Failed, "finalizers", "detach west --force", 2}},
		"a nameless holder": {func(l *Location) { l.Held.Value[0].Finalizers = []string{workload.MirrorFinalizerPrefix + "key"} },
			expectation{Failed, "finalizers", `detach --force "${NAME:?}"`, 2}},
		"registering again": {func(l *Location) { l.Targets, l.Only = nil, "west" },
			expectation{Failed, "target", "--replace-resources --resources=deployments.apps --syncer-arg=--workers=2 --syncer-image=syncer:1 --namespace=own --qps=7", 2}},
	}.run(t)
}

func TestClusterChecks(t *testing.T) {
	deny := func(l *Location, verb, resource string) {
		l.syncer().Access.Value.Denied = []Right{{Verb: verb, Resource: resource}}
	}
	breakService := func(l *Location, name string) {
		l.Cluster.APIServices.Value = []*Object{object("apiservices", `{metadata: {name: `+name+`}, status: {conditions: [{type: Available, status: "False"}]}}`)}
	}
	locationCases{
		"no kubeconfig":     {func(l *Location) { l.Cluster = nil }, expectation{Skipped, "cluster", "--cluster-kubeconfig", 0}},
		"the wrong cluster": {func(l *Location) { l.Cluster.Syncers.Value = nil }, expectation{Unchecked, "syncer", "wrong cluster", 3}},
		"not installed":     {func(l *Location) { l.silence(); l.Cluster.Syncers.Value = nil }, expectation{Failed, "syncer", "| kubectl --context=west apply", 2}},
		"an earlier registration": {func(l *Location) { l.Cluster.Syncers.Value[0] = healthySyncer("kcp-syncer-west-00000000", "old") },
			expectation{Failed, "syncer", "delete deployments/kcp-syncer-west-00000000", 2}},
		"installed twice": {func(l *Location) {
			l.Cluster.Syncers.Value = append(l.Cluster.Syncers.Value, healthySyncer("chart", "uid"))
		}, expectation{Failed, "syncer", "both run", 2}},
		"another installer": {func(l *Location) { l.syncer().Deployment.Name, l.syncer().Given = "release", nil },
			expectation{Failed, "syncer", "${MANIFEST:?", 2}},
		"a Helm release": {func(l *Location) {
			l.syncer().Given, l.syncer().Deployment.Annotations = nil, map[string]string{"meta.helm.sh/release-name": "r", "meta.helm.sh/release-namespace": "n"}
		}, expectation{Failed, "syncer", `helm upgrade r --namespace=n --kube-context=west "${CHART:?}"`, 2}},
		"the stock image": {func(l *Location) { l.first().Status.Conditions = nil; deny(l, "patch", "namespaces") }, expectation{Warning, "rbac", `--syncer-image="${IMAGE:?}"`, 3}},
		"a stale token":   {func(l *Location) { l.syncer().StaleToken = true }, expectation{Failed, "syncer", "another token", 2}},
		"a crash loop": {func(l *Location) {
			l.syncer().Pods.Value[0] = object("pods", `status: {containerStatuses: [{name: c, restartCount: 3, state: {waiting: {reason: CrashLoopBackOff}}}]}`)
		}, expectation{Failed, "pods", "waits: CrashLoopBackOff, container c has had 3 restarts", 2}},
		"two leaders": {func(l *Location) {
			l.syncer().Lease.Value, l.syncer().Deployment.Spec.Replicas = nil, new(int32(2))
			deny(l, "get", "leases.coordination.k8s.io")
		}, expectation{Failed, "lease", "all sync at once", 2}},
		"a needed right":    {func(l *Location) { deny(l, "patch", "deployments.apps") }, expectation{Failed, "rbac", "deployments.apps: patch", 2}},
		"an optional right": {func(l *Location) { deny(l, "patch", "namespaces") }, expectation{Warning, "rbac", "rollout restart", 0}},
		"not served":        {func(l *Location) { l.Cluster.Served.Value = []string{"pods"} }, expectation{Failed, "served", "deployments.apps", 2}},
		"no discovery":      {func(l *Location) { l.Cluster.Served = Fact[[]string]{Err: errDenied} }, expectation{Unchecked, "served", "denied", 3}},
		"an unrelated API":  {func(l *Location) { breakService(l, "v1.metrics.k8s.io") }, expectation{Warning, "apiservice", "delete apiservices/v1.metrics.k8s.io", 0}},
		"a wanted API":      {func(l *Location) { breakService(l, "v1.apps") }, expectation{Failed, "apiservice", "v1.apps", 2}},
	}.run(t)
}

func TestATenantsCopyIsNeverTakenForTheSyncer(t *testing.T) {
	deployment := healthySyncer("web", "uid").Deployment
	deployment.Labels = map[string]string{workload.LabelTarget: west.Key()}
	if NewSyncer(deployment) != nil {
		t.Error("it was")
	}
}

func TestSettingsAndOutlivedSources(t *testing.T) {
	detach := func(value string) func(*Location) {
		return func(l *Location) { l.first().Annotations[workload.AnnotationDetach] = value }
	}
	outlive := func(l *Location) { l.Namespaces.Value, l.Held.Value[0].DeletionTimestamp = nil, &longAgo }
	locationCases{
		"detach is false":      {detach("false"), expectation{OK, "target", "registered", 0}},
		"detach is unreadable": {detach("true"), expectation{Failed, "target", "synctargets/west " + workload.AnnotationDetach + "-", 2}},
		"lost settings":        {func(l *Location) { l.first().Resources.Value, l.first().Unrecorded = nil, true }, expectation{Warning, "target", workload.AnnotationSettings, 0}},
		"outlived":             {outlive, expectation{Failed, "outlived", "--server=https://kcp/clusters/tenant create namespace shop && ", 2}},
		"a kept source is stuck": {func(l *Location) {
			l.Held.Value[0].DeletionTimestamp, l.Held.Value[0].Annotations[workload.AnnotationKeep] = &longAgo, "true"
		}, expectation{Failed, "finalizers", "leaves its copy running", 2}},
	}.run(t)

	l := healthyLocation()
	outlive(l)
	if l.Bindings.Value[0].Claims = acceptingAllBut("namespaces"); len(l.checkOutlived()) > 0 {
		t.Error("a namespace that a claim hides is taken to be gone")
	}
	if l.Can = capability.V011; len(l.checkOutlived()) > 0 {
		t.Error("a namespace that kcp has evicted is taken to be gone")
	}
}

func TestClusterNamespaceWithADamagedLocatorIsNamed(t *testing.T) {
	for _, damaged := range []bool{false, true} {
		l, namespace := healthyLocation(), object("namespaces", "{metadata: {}}")
		locator := workload.Locator{SyncTarget: l.first().Identity(), Cluster: "tenant", Namespace: "shop"}
		namespace.Name, namespace.Labels = locator.DownstreamNamespace(), map[string]string{workload.LabelTarget: locator.SyncTarget.Key()}
		want := expectation{Failed, "namespace", "never deletes it", 2}
		if !damaged {
			namespace.Annotations[workload.AnnotationLocator], want = locator.String(), expectation{OK, "namespace", "", 0}
		}
		l.Cluster.Namespaces.Value = []*Object{namespace}
		want.require(t, l.Check())
	}
}

func acceptingAllBut(refused string) *consent.Claims {
	var claims consent.Claims
	for _, resource := range consent.Needed {
		if resource != refused {
			claims = append(claims, consent.Claim{Resource: resource, State: consent.Accepted, All: true})
		}
	}
	return &claims
}
