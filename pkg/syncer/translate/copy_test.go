package translate

import (
	"errors"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestCopyDropsWhatMeansSomethingOnlyUpstream(t *testing.T) {
	source := object(t, `{kind: ConfigMap, status: {a: b}, metadata: {uid: s, finalizers: [f], ownerReferences: [{name: o}],
  labels: {app: web, state.workload.kcp.io/x: Sync, internal.workload.kcp.io/cluster: forged, kcp.io/tenant-id: forged},
  annotations: {note: kept, kcp.io/cluster: ws, kcp.io/namespace-locator: forged, workload.kcp.io/source: forged, workload.kcp.io/template: forged}}}`)
	requireEqual(t, desired(t, input(kube.ConfigMaps, source)).object, `{apiVersion: v1, kind: ConfigMap,
  metadata: {name: web, namespace: kcp-shop, labels: {app: web, internal.workload.kcp.io/cluster: key}, annotations: {note: kept}}}`)
}

func TestKindsAreAdapted(t *testing.T) {
	for name, c := range map[string]struct {
		resource     schema.GroupResource
		source, want string
	}{
		"token Secret": {kube.Secrets, `{type: kubernetes.io/service-account-token, metadata: {annotations: {kubernetes.io/service-account.name: a}}}`, `{type: Opaque}`},
		"account":      {kube.ServiceAccounts, `{secrets: [{name: a}], imagePullSecrets: [{name: b}]}`, `{}`},
		"Recreate":     {kube.Deployments, `{spec: {strategy: {type: Recreate, rollingUpdate: {maxSurge: 1}}}}`, `{spec: {strategy: {type: Recreate}}}`},
		"Ingress":      {kube.Ingresses, `{spec: {tls: [{secretName: default-token-a}]}}`, `{spec: {tls: [{secretName: kcp-default-token-a}]}}`},
		"running Job":  {kube.Jobs, `{spec: {ttlSecondsAfterFinished: 0, selector: {}}}`, `{spec: {}}`},
		"ending Job": {kube.Jobs, `{spec: {ttlSecondsAfterFinished: 0},
  status: {conditions: [{type: SuccessCriteriaMet, status: "True", lastTransitionTime: "2020-01-01T00:00:00Z"}]}}`, `{spec: {}}`},
		"finished Job": {kube.Jobs, `{spec: {ttlSecondsAfterFinished: 0},
  status: {conditions: [{type: Complete, status: "True", lastTransitionTime: "2020-01-01T00:00:00Z"}]}}`, `{spec: {ttlSecondsAfterFinished: 0}}`},
		"own selector": {kube.Jobs, `{spec: {manualSelector: true, selector: {}}}`, `{spec: {manualSelector: true, selector: {}}}`},
		"allocated": {kube.Services, `{spec: {clusterIP: 10.0.0.1, ports: [{nodePort: 1}, {nodePort: 2}]},
  metadata: {annotations: {workload.kcp.io/allocated: '{"spec":{"clusterIP":"10.0.0.1"},"nodePorts":[1]}'}}}`, `{spec: {ports: [{}, {nodePort: 2}]}}`},
		"claim from another namespace": {kube.Claims, `{spec: {dataSourceRef: {name: a, namespace: data}}}`, `{spec: {dataSourceRef: {name: a, namespace: kcp-data}}}`},
	} {
		t.Run(name, func(t *testing.T) {
			got := desired(t, input(c.resource, object(t, c.source))).object
			if len(child(got, "metadata", "annotations")) > 0 {
				t.Errorf("annotations are left: %v", got["metadata"])
			}
			delete(got, "metadata")
			delete(got, "apiVersion")
			delete(got, "kind")
			requireEqual(t, got, c.want)
		})
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	for want, in := range map[string]Input{
		"externalIPs":    input(kube.Services, object(t, `{spec: {externalIPs: [192.0.2.1]}}`)),
		"podCertificate": input(kube.Pods, object(t, `{spec: {volumes: [{projected: {sources: [{podCertificate: {}}]}}]}}`)),
		"cannot be left": input(kube.Services, object(t, `{metadata: {annotations: {workload.kcp.io/ignore-fields: metadata.namespace}}}`)),
		"cannot read":    input(kube.Services, object(t, `{metadata: {annotations: {workload.kcp.io/ignore-fields: "spec.ports[*]"}}}`)),
	} {
		if _, err := Copy(in); !errors.As(err, new(Refusal)) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal with %q", err, want)
		}
	}
}

func TestPodGetsItsWorkspacesDNSAndAffinity(t *testing.T) {
	in := input(kube.Pods, object(t, `{spec: {automountServiceAccountToken: false,
  dnsConfig: {searches: [example.com, svc.cluster.local], nameservers: [192.0.2.1, 192.0.2.2, 192.0.2.3], options: [{name: ndots, value: "2"}]},
  affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, namespaces: [data], namespaceSelector: {}}]}}}}`))
	in.Env.Nameserver = "10.0.0.53"
	requireEqual(t, child(desired(t, in).object, "spec"), `{automountServiceAccountToken: false, dnsPolicy: None,
  dnsConfig: {nameservers: [10.0.0.53, 192.0.2.1, 192.0.2.2], searches: [shop.svc.cluster.local, svc.cluster.local, cluster.local, example.com], options: [{name: ndots, value: "2"}]},
  affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [
    {topologyKey: zone, namespaces: [kcp-data], namespaceSelector: {matchLabels: {kcp.io/tenant-id: `+in.Settings.Target.TenantID("ws")+`}}}]}}}`)
}

func TestAffinitySelectsNamespacesByTheirUpstreamNames(t *testing.T) {
	in := input(kube.Pods, object(t, `{spec: {affinity: {term: {topologyKey: zone, namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: data},
  matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [test]}]}}}}}`))
	requireEqual(t, child(desired(t, in).object, "spec", "affinity", "term", "namespaceSelector"),
		`{matchLabels: {kubernetes.io/metadata.name: kcp-data, kcp.io/tenant-id: `+in.Settings.Target.TenantID("ws")+`},
  matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [kcp-test]}]}`)
}

func TestOtherDNSPoliciesAreLeftAlone(t *testing.T) {
	for _, spec := range []string{"{dnsPolicy: Default}", "{dnsPolicy: None}", "{hostNetwork: true}"} {
		in := input(kube.Pods, object(t, "{spec: "+spec+"}"))
		in.Env.Nameserver = "10.0.0.53"
		if config := child(desired(t, in).object, "spec", "dnsConfig"); config != nil {
			t.Errorf("%s got %v", spec, config)
		}
	}
}

func TestAutoscaledReplicasFollowTheCluster(t *testing.T) {
	for _, c := range []struct {
		source, live string
		want         int64
	}{{"2", "5", 5}, {"0", "5", 0}, {"2", "0", 2}} {
		in := input(kube.Deployments, object(t, "{spec: {replicas: "+c.source+"}}"))
		in.Autoscaled = true
		body := desired(t, in).Update(object(t, "{spec: {replicas: "+c.live+"}}"))
		if got := child(body, "spec")["replicas"]; got != c.want {
			t.Errorf("source %s and copy %s gave %v, want %d", c.source, c.live, got, c.want)
		}
	}
}

func TestIgnoredFieldsKeepTheirLiveValues(t *testing.T) {
	d := desired(t, input(kube.Services, object(t, `{metadata: {annotations: {workload.kcp.io/ignore-fields: "\ufeffspec.ports[name=b].port,\r\n .spec.type"}},
  spec: {type: NodePort, ports: [{name: a, port: 1}, {name: b, port: 2}]}}`)))
	body := d.Update(object(t, `{metadata: {uid: c, resourceVersion: "7"}, spec: {type: ClusterIP, ports: [{name: b, port: 20}, {name: a, port: 10}]}}`))
	requireEqual(t, child(body, "spec"), `{type: ClusterIP, ports: [{name: a, port: 1}, {name: b, port: 20}]}`)
	if version := text(child(body, "metadata"), "resourceVersion"); version != "7" {
		t.Errorf("the apply is pinned to version %q, not to the one whose values it has", version)
	}
	requireEqual(t, child(d.Create(), "spec"), `{type: NodePort, ports: [{name: a, port: 1}, {name: b, port: 2}]}`)
}

func TestDriftIsALostFieldAndNotAnAddedOne(t *testing.T) {
	d := desired(t, input(kube.Services, object(t, `{spec: {ports: [{port: 80, name: http}]}}`)))
	const metadata = `"f:metadata":{"f:labels":{"f:internal.workload.kcp.io/cluster":{}}}`
	for fields, want := range map[string]bool{
		`{` + metadata + `,"f:spec":{"f:type":{},"f:ports":{"k:{\"port\":80,\"protocol\":\"TCP\"}":{"f:port":{},"f:name":{}}}}}`:       false,
		`{` + metadata + `,"f:spec":{"f:ports":{"k:{\"port\":80,\"protocol\":\"TCP\"}":{"f:port":{}}}}}`:                               true,
		`{` + metadata + `,"f:spec":{"f:ports":{"k:{\"port\":80}":{".":{},"f:port":{},"f:name":{}},"k:{\"port\":81}":{"f:port":{}}}}}`: false,
		`{` + metadata + `}`: true,
		``:                   true,
	} {
		if got := d.Drifted(&kube.Object{Applied: fields}); got != want {
			t.Errorf("drifted is %v with %s", got, fields)
		}
	}
}

func TestOnlyTheStampedObjectIsOwned(t *testing.T) {
	copied := toObject(t, desired(t, input(kube.Deployments, object(t, `{metadata: {uid: s}}`))).Create())
	if !Owned("key", kube.Deployments, copied) || Owned("other", kube.Deployments, copied) || Owned("key", kube.ReplicaSets, copied) {
		t.Error("a copy must be its own target's alone, and a child of another kind nobody's")
	}
	if copied.Name = "clone"; Owned("key", kube.Deployments, copied) {
		t.Error("a clone is owned")
	}
	if StampOf(copied).UID != "s" || copied.Labels[workload.LabelTarget] != "key" {
		t.Errorf("the copy is marked with %v and %v", copied.Annotations, copied.Labels)
	}
}

func TestOnlyARealImmutabilityErrorCounts(t *testing.T) {
	selector := field.Invalid(field.NewPath("spec", "selector"), "x", "field is immutable")
	for _, c := range []struct {
		causes field.ErrorList
		want   bool
	}{
		{field.ErrorList{selector}, true},
		{field.ErrorList{field.Forbidden(field.NewPath("data"), "field is immutable when `immutable` is set")}, true},
		{field.ErrorList{selector, field.Required(field.NewPath("spec", "containers"), "")}, false},
		{field.ErrorList{field.Invalid(field.NewPath("spec", "image"), "field is immutable", "must be a name")}, false},
		{field.ErrorList{field.Invalid(field.NewPath("metadata", "uid"), "x", "field is immutable")}, false},
		{nil, false},
	} {
		if err := apierrors.NewInvalid(schema.GroupKind{}, "web", c.causes); Immutable(err) != c.want {
			t.Errorf("want %v for %v", c.want, err)
		}
	}
}

func TestMessageIsInTheTenantsNamesWithoutSecretData(t *testing.T) {
	source := object(t, `{data: {password: aHVudGVyMjI=}}`)
	got := Message("hunter22 (aHVudGVyMjI=) in kcp-abc/kcp-root-ca.crt", keyOf(kube.Secrets), source, "kcp-abc")
	if want := "[redacted] ([redacted]) in shop/kube-root-ca.crt"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBulkyValuesDoNotCrowdOutTheReason(t *testing.T) {
	bulk := strings.Repeat("x", 2000)
	err := apierrors.NewInvalid(schema.GroupKind{Kind: "Job"}, "web", field.ErrorList{
		field.Invalid(field.NewPath("a"), map[string]string{"k": bulk}, "field is immutable"),
		field.Invalid(field.NewPath("b"), "short", "is wrong"),
		field.Forbidden(field.NewPath("c"), "pod updates may not change fields other than `image`\n"+bulk),
	})
	want := `Job "web" is invalid: [a: Invalid value: …: field is immutable, b: Invalid value: "short": is wrong, ` +
		"c: Forbidden: pod updates may not change fields other than `image`…]"
	if got := Concise(err); got != want {
		t.Errorf("got %s", got)
	}
}
