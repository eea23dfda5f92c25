package translate

import (
	"testing"
	"time"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
)

func TestObservedGenerationWaitsForTheCopysController(t *testing.T) {
	for observed, want := range map[string]string{"6": `{}`, "7": `{observedGeneration: 3}`} {
		report := Report{
			Key: keyOf(kube.Deployments), Source: object(t, `{metadata: {generation: 4}, status: {observedGeneration: 2}}`),
			Copy: object(t, `{metadata: {generation: 7, annotations: {workload.kcp.io/source: '{"copy":"web","generation":3}'}}, status: {observedGeneration: `+observed+`}}`),
		}
		requireEqual(t, report.StatusPatch(), want)
	}
}

func TestConditionAppearsStaysAndClears(t *testing.T) {
	const shown = `{conditions: [{type: workload.kcp.io/Synced, status: "False", reason: R, message: M, lastTransitionTime: "1970-01-01T00:00:00Z"}]}`
	report := Report{Key: keyOf(kube.Ingresses), Source: object(t, `{}`), Problem: &health.Problem{Reason: "R", Message: "M"}, Now: time.Unix(0, 0)}
	requireEqual(t, report.StatusPatch(), shown)
	requireEqual(t, report.WriteBack(), `{metadata: {annotations: {workload.kcp.io/error: M}}}`)
	report.Legacy = true
	requireEqual(t, report.StatusPatch(), `{}`)

	report.Legacy, report.Source, report.Now = false, object(t, `{status: `+shown+`}`), time.Now()
	requireEqual(t, report.StatusPatch(), `{}`)
	report.Problem = nil
	requireEqual(t, report.StatusPatch(), `{}`)
	report.Problem = &health.Problem{}
	requireEqual(t, report.StatusPatch(), `{conditions: null}`)
}

func TestServiceWithoutALoadBalancerCostsNoStatusWrite(t *testing.T) {
	for source, want := range map[string]string{
		`{spec: {type: ClusterIP}}`:                                                      `{}`,
		`{spec: {type: ClusterIP}, status: {loadBalancer: {}}}`:                          `{}`,
		`{spec: {type: ClusterIP}, status: {loadBalancer: {ingress: [{ip: 10.0.0.1}]}}}`: `{loadBalancer: {ingress: null}}`,
		// kcp v0.11 may still show the address from another target, which we cannot see.
		`{spec: {type: LoadBalancer}}`: `{loadBalancer: {}}`,
	} {
		report := Report{Key: keyOf(kube.Services), Source: object(t, source), Copy: object(t, `{status: {loadBalancer: {}}}`)}
		requireEqual(t, report.StatusPatch(), want)
	}
}

func TestFinishedSourceKeepsItsRecord(t *testing.T) {
	report := Report{Key: keyOf(kube.Pods), Source: object(t, `{status: {phase: Succeeded}}`), Copy: object(t, `{status: {phase: Running}}`)}
	requireEqual(t, report.StatusPatch(), `{}`)
}

func TestAllocatedValuesAreWrittenBackOnce(t *testing.T) {
	report := Report{
		Key: keyOf(kube.Services), Source: object(t, `{metadata: {resourceVersion: "3"}, spec: {ports: [{port: 80}]}}`),
		Copy: object(t, `{spec: {clusterIP: 10.0.0.1, ports: [{port: 80, protocol: TCP, nodePort: 30000}]}}`),
	}
	const written = `{spec: {clusterIP: 10.0.0.1, ports: [{port: 80, nodePort: 30000}]},
  metadata: {resourceVersion: "3", annotations: {workload.kcp.io/allocated: '{"spec":{"clusterIP":"10.0.0.1"},"nodePorts":[30000]}'}}}`
	requireEqual(t, report.WriteBack(), written)
	before := desired(t, input(kube.Services, report.Source)).Hash()
	if report.Source = object(t, written); report.WriteBack() != nil || desired(t, input(kube.Services, report.Source)).Hash() != before {
		t.Error("writing the values back causes another write")
	}
}

func TestJobGetsTheSelectorOfItsPodsUnlessItHasOne(t *testing.T) {
	report := Report{Key: keyOf(kube.Jobs), Source: object(t, `{metadata: {generation: 1}, spec: {template: {}}}`), Copy: object(t, `{spec: {selector: {matchLabels: {batch.kubernetes.io/controller-uid: u}}}}`)}
	patch := report.WriteBack()
	requireEqual(t, child(patch, "spec"), `{selector: {matchLabels: {batch.kubernetes.io/controller-uid: u}}}`)
	before := desired(t, input(kube.Jobs, report.Source)).Hash()
	child(patch, "spec")["template"], child(patch, "metadata")["generation"] = kube.Map{}, 2
	if report.Source = toObject(t, patch); report.WriteBack() != nil || desired(t, input(kube.Jobs, report.Source)).Hash() != before {
		t.Error("writing the selector back causes another write")
	}
	report.Source = object(t, `{spec: {manualSelector: true, selector: {matchLabels: {a: b}}}}`)
	requireEqual(t, report.WriteBack(), `null`)
}
