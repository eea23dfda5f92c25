package spec_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/internal/testrig/parts"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

var (
	web   = testrig.InShop(kube.Services, "web")
	claim = testrig.InShop(kube.Claims, "data")
	pod   = testrig.InShop(kube.Pods, "once")
)

// start syncs a Service and a claim.
func start(r *testrig.Rig) *health.Objects {
	problems := &health.Objects{}
	r.KCP.Put(web, "spec: {type: ClusterIP}")
	r.KCP.Put(claim, "spec: {storageClassName: fast}")
	r.Start(parts.Spec(problems))
	r.Require(r.Copy(web) != nil && r.Copy(claim) != nil, "there are no copies: %v", problems.Problems())
	return problems
}

func held(r *testrig.Rig, key kube.Key) bool {
	source := r.KCP.Get(key)
	return source != nil && source.HasFinalizer(r.ID.Finalizer())
}

func TestNoCopyIsMadeBeforeTheFinalizer(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		r.KCP.Put(web, "spec: {type: ClusterIP}")
		r.KCP.Block("patch", kube.Services)
		r.Start(parts.Spec(&health.Objects{}))
		r.Require(r.Copy(web) == nil, "a copy was made without the finalizer")
		r.KCP.Fail(nil)
		r.Pass(retry.MaxDelay)
		r.Require(held(r, web) && r.Copy(web) != nil, "it did not recover")
	})
}

func TestFinalizerWaitsForTheCopyAndSaysWhy(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		problems := start(r)
		r.Cluster.Put(r.CopyKey(web), "metadata: {finalizers: [example.com/slow]}")
		r.KCP.Delete(web)
		r.Pass(4 * time.Second)
		r.Require(problems.Get(web).Reason == "", "an ordinary wait was reported: %v", problems.Get(web))
		r.Pass(time.Hour)
		r.Require(held(r, web) && strings.Contains(problems.Get(web).Message, "example.com/slow"), "the tenant is told %v", problems.Get(web))
		r.Require(len(r.Cluster.Requests(kube.Services, "delete")) == 1, "the delete was repeated")
		r.Cluster.Put(r.CopyKey(web), "metadata: {finalizers: null}")
		r.Pass(time.Second)
		r.Require(r.KCP.Get(web) == nil, "the source is stuck")
	})
}

func TestDriftIsRepairedAndARestartWritesNothing(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		start(r)
		r.Cluster.Put(r.CopyKey(web), "{metadata: {managedFields: null}, spec: {type: NodePort}}")
		r.Pass(time.Second)
		r.Require(strings.Contains(string(r.Copy(web).Raw("spec")), "ClusterIP"), "it was not repaired")
		before := len(r.Cluster.Requests(kube.Services, "apply"))
		r.Start(parts.Spec(&health.Objects{}))
		r.Pass(time.Hour)
		r.Require(len(r.Cluster.Requests(kube.Services, "apply")) == before, "a restart wrote")
	})
}

func TestAnotherObjectsStampIsMendedAndHidesNoCopy(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		start(r)
		own, other := r.Copy(claim), r.Copy(web).Annotations[workload.AnnotationSource]
		r.Cluster.Annotate(r.CopyKey(claim), workload.AnnotationSource, other)
		r.Pass(time.Minute)
		r.Require(r.Copy(claim).UID == own.UID && maps.Equal(r.Copy(claim).Annotations, own.Annotations), "it is %v", r.Copy(claim).Annotations)

		r.Stop()
		r.Cluster.Annotate(r.CopyKey(claim), workload.AnnotationSource, other)
		r.Cluster.Annotate(r.CopyKey(web), workload.AnnotationSource, own.Annotations[workload.AnnotationSource])
		r.KCP.Annotate(claim, workload.AnnotationKeep, "true")
		r.KCP.Delete(claim)
		r.KCP.Delete(web)
		r.Start(parts.Spec(&health.Objects{}))
		r.Pass(time.Minute)
		r.Require(r.Copy(claim).Flag(workload.AnnotationKeep) && r.Copy(web) == nil, "the claim is not kept, or the Service was left")
	})
}

func TestForegroundDeletionIsAProblemOnlyIfItLasts(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		problems := start(r)
		r.Cluster.Put(r.CopyKey(web), "metadata: {finalizers: [foregroundDeletion]}")
		r.KCP.Delete(web)
		r.Pass(time.Minute)
		r.Require(problems.Get(web).Reason == "", "an ordinary wait was reported: %v", problems.Get(web))
		r.Pass(2 * time.Minute)
		r.Require(problems.Get(web).Reason == "Terminating", "the tenant is told %v", problems.Get(web))
	})
}

func TestKeepIsReadByItsValue(t *testing.T) {
	for value, kept := range map[string]bool{"true": true, "ture": true, "": true, "False": false} {
		testrig.OnBoth(t, func(r *testrig.Rig) {
			start(r)
			r.KCP.Annotate(claim, workload.AnnotationKeep, value)
			r.KCP.Delete(claim)
			r.Pass(time.Minute)
			r.Require(r.KCP.Get(claim) == nil && (r.Copy(claim) != nil) == kept, "with keep=%q the copy is %v", value, r.Copy(claim))
		})
	}
}

func TestOnlyTheTwoModesBeginADetach(t *testing.T) {
	type outcome struct{ held, copied bool }
	for value, want := range map[string]outcome{"false": {true, true}, "true": {true, true}, " Orphan": {false, true}, "remove": {}} {
		testrig.OnCurrent(t, func(r *testrig.Rig) {
			start(r)
			r.KCP.Annotate(testrig.West, workload.AnnotationDetach, value)
			r.Pass(time.Minute)
			got := outcome{held(r, claim), r.Copy(claim) != nil}
			r.Require(got == want, "detach=%q gives %+v", value, got)
		})
	}
}

// refuseEdits makes every field of one claim's copy immutable.
func refuseEdits(r *testrig.Rig, copied types.UID) {
	r.Cluster.Fail(func(req testrig.Request) *apierrors.StatusError {
		if req.Verb != "apply" || !strings.Contains(req.Body, `"`+string(copied)+`"`) || req.Key.Resource != kube.Claims {
			return nil
		}
		return apierrors.NewInvalid(schema.GroupKind{}, "data", field.ErrorList{field.Forbidden(field.NewPath("spec"),
			"spec is immutable after creation except resources.requests for bound claims\n@@ -1,6 +1,6 @@\n {\n  \"AccessModes\": [")})
	})
}

func TestImmutableChangeReplacesOnlyOnRequest(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		problems := start(r)
		first := r.Copy(claim).UID
		refuseEdits(r, first)
		r.KCP.Put(claim, "spec: {storageClassName: slow}")
		r.Pass(time.Minute)
		r.Require(r.Copy(claim).UID == first && strings.Contains(problems.Get(claim).Message, "old copy is kept"), "got %v", problems.Get(claim))
		r.KCP.Annotate(claim, workload.AnnotationRecreate, "true")
		r.Pass(time.Minute)
		r.Require(r.Copy(claim).UID != first && problems.Get(claim).Reason == "", "it was not replaced: %v", problems.Get(claim))
	})
}

func TestPodThatHasRunIsNotMadeAgain(t *testing.T) {
	for name, tc := range map[string]struct {
		policy, source, copied string
		wantSource, wantCopy   bool
	}{
		"evicted":                   {"Never", "{phase: Running}", "{}", false, false},
		"before its status came up": {"OnFailure", "{}", "{phase: Running}", false, false},
		"failed for its eviction":   {"Never", `{phase: Failed, conditions: [{type: DisruptionTarget, status: "True"}]}`, "{}", false, false},
		"finished":                  {"Never", "{phase: Succeeded}", "{phase: Succeeded}", true, false},
		"never started":             {"Never", "{phase: Pending}", "{phase: Pending}", true, true},
		"meant to run for ever":     {"Always", "{phase: Running}", "{phase: Running}", true, true},
	} {
		testrig.OnCurrent(t, func(r *testrig.Rig) {
			r.KCP.Put(pod, "spec: {containers: [{name: app}], restartPolicy: "+tc.policy+"}")
			start(r)
			r.KCP.Put(pod, "status: "+tc.source)
			r.Cluster.Put(r.CopyKey(pod), "status: "+tc.copied)
			r.Pass(time.Second)
			r.Cluster.Delete(r.CopyKey(pod))
			r.Pass(time.Minute)
			source, copied := r.KCP.Get(pod) != nil, r.Copy(pod) != nil
			r.Require(source == tc.wantSource && copied == tc.wantCopy, "%s: source %t, copy %t", name, source, copied)
		})
	}
}

// On the fake clock the Job is looked at in the very instant of its expiry, which is neither past nor ahead.
func TestJobGoesAlsoIfItsTimeRunsOutDuringItsSync(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		job := testrig.InShop(kube.Jobs, "once")
		r.KCP.Put(testrig.Export, "spec: {latestResourceSchemas: [v.jobs.batch]}")
		r.KCP.Put(job, fmt.Sprintf(`{spec: {ttlSecondsAfterFinished: 60, template: {spec: {containers: [{name: app}]}}},
			status: {conditions: [{type: Complete, status: "True", lastTransitionTime: %q}]}}`, time.Now().Format(time.RFC3339)))
		r.Start(parts.Spec(&health.Objects{}))
		r.Require(held(r, job) && r.KCP.Get(job).DeletionTimestamp == nil, "the Job was not taken up, or went early")
		r.Pass(time.Minute)
		r.Require(r.KCP.Get(job) == nil, "the Job has outlived its time")
	})
}

func TestForegroundDeletionIsPassedOnThoughKCPForgetsIt(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		start(r)
		r.Cluster.Block("delete", kube.Services)
		r.KCP.Put(web, fmt.Sprintf("metadata: {finalizers: [%s, foregroundDeletion]}", r.ID.Finalizer()))
		r.KCP.Delete(web)
		r.KCP.Put(web, fmt.Sprintf("metadata: {finalizers: [%s]}", r.ID.Finalizer()))
		r.KCP.Delete(claim)
		r.Pass(time.Minute)
		for resource, policy := range map[schema.GroupResource]string{kube.Services: "Foreground", kube.Claims: "Background"} {
			sent := r.Cluster.Requests(resource, "delete")
			r.Require(strings.Contains(sent[len(sent)-1].Body, policy), "it sent %v", sent[len(sent)-1])
		}
	})
}

func TestOnlyWhatTenantsCanStillSeeIsOrphaned(t *testing.T) {
	for key, policy := range map[kube.Key]string{testrig.InShop(kube.StatefulSets, "db"): "Orphan", testrig.InShop(kube.Services, "db"): "Background"} {
		testrig.OnCurrent(t, func(r *testrig.Rig) {
			r.KCP.Put(key, "spec: {}")
			start(r)
			r.KCP.Put(key, fmt.Sprintf("metadata: {finalizers: [%s, orphan]}", r.ID.Finalizer()))
			r.KCP.Delete(key)
			r.Pass(time.Second)
			sent := r.Cluster.Requests(key.Resource, "delete")
			r.Require(len(sent) == 1 && strings.Contains(sent[0].Body, policy), "it sent %v", sent)
		})
	}
}

func TestKeepReachesACopyThatTakesNoEdit(t *testing.T) {
	for name, hold := range map[string]func(*testrig.Rig){
		"paused":  func(r *testrig.Rig) { r.KCP.Annotate(claim, workload.AnnotationPaused, "true") },
		"refused": func(r *testrig.Rig) { refuseEdits(r, r.Copy(claim).UID) },
	} {
		testrig.OnBoth(t, func(r *testrig.Rig) {
			start(r)
			hold(r)
			r.KCP.Annotate(claim, workload.AnnotationKeep, "true")
			r.Pass(time.Minute)
			r.Require(r.Copy(claim).Flag(workload.AnnotationKeep), "%s: the copy is not marked", name)
		})
	}
}

func TestPodInANamespaceThatLostItsLocatorDoesNotEnd(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.KCP.Put(pod, "{spec: {containers: [{name: app}], restartPolicy: Never}}")
		start(r)
		r.KCP.Put(pod, "status: {phase: Running}")
		r.Stop()
		r.Cluster.Annotate(r.CopyKey(testrig.Shop), workload.AnnotationLocator, "{")
		r.RegisterAgain()
		r.Start(parts.Spec(&health.Objects{}))
		r.Pass(time.Hour)
		r.Require(len(r.KCP.Requests(kube.Pods, "delete")) == 0, "the source of a running pod was deleted")
	})
}

const markedForRemoval = `metadata: {deletionTimestamp: "2000-01-01T00:00:10Z"}`

func TestRemovalAfterAnOutageWaitsOutItsGrace(t *testing.T) {
	testrig.OnV011(t, func(r *testrig.Rig) {
		start(r)
		r.KCP.Put(testrig.West, `status: {conditions: [{type: Ready, status: "True", lastTransitionTime: "2000-01-01T00:00:10Z"}]}`)
		r.KCP.Put(testrig.Shop, markedForRemoval)
		r.KCP.Put(claim, markedForRemoval)
		r.Pass(testrig.RemovalGrace - time.Second)
		r.Require(r.Copy(claim) != nil, "the copy went within the grace")
		r.Pass(5 * time.Second)
		r.Require(r.Copy(claim) == nil && !held(r, claim), "the copy stayed after the grace")
	})
}

func TestRemovalMarkOnOneObjectAloneRemovesNothing(t *testing.T) {
	testrig.OnV011(t, func(r *testrig.Rig) {
		problems := start(r)
		r.KCP.Put(claim, markedForRemoval)
		r.Pass(time.Hour)
		r.Require(r.Copy(claim) != nil && held(r, claim), "the copy went")
		r.Require(problems.Get(claim).Reason == "PlacementUnknown", "the tenant is told %v", problems.Get(claim))
		r.KCP.Put(testrig.Shop, markedForRemoval)
		r.Pass(retry.MaxDelay)
		r.Require(r.Copy(claim) == nil, "the copy stayed when its namespace left")
	})
}

func TestServiceKeepsItsNumberedPortWhileWorkloadsLoad(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.KCP.Put(testrig.InShop(kube.StatefulSets, "db"), `spec: {template: {metadata: {labels: {app: db}, annotations: {`+workload.AnnotationPortAliases+`: '{"second": 80}'}}}}`)
		r.KCP.Put(web, "spec: {selector: {app: db}, ports: [{port: 80, targetPort: second}]}")
		start(r)
		numbered := func() bool { return strings.Contains(string(r.Copy(web).Raw("spec")), `"targetPort":80`) }
		r.Require(numbered(), "the copy has %s", r.Copy(web).Raw("spec"))
		r.KCP.Block("list", kube.StatefulSets)
		r.Start(parts.Spec(&health.Objects{}))
		r.Require(numbered(), "after a restart the copy has %s", r.Copy(web).Raw("spec"))
	})
}

func TestEditDuringTheFirstListsOvertakesTheBacklog(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		const backlog, edited = 200, 8
		key := func(i int) kube.Key { return testrig.InShop(kube.ConfigMaps, fmt.Sprint("settings-", i)) }
		for i := range backlog {
			r.KCP.Put(key(i), "{}")
		}
		r.Cluster.Block("list", kube.ConfigMaps)
		r.Start(parts.Spec(&health.Objects{}))
		for i := range edited {
			r.KCP.Put(key(i), "data: {edit: fresh}")
		}
		r.Pass(time.Second)
		r.Cluster.Fail(nil)
		r.Pass(time.Minute)
		applies := r.Cluster.Requests(kube.ConfigMaps, "apply")
		late := slices.IndexFunc(applies[backlog/2:], func(apply testrig.Request) bool { return strings.Contains(apply.Body, "fresh") })
		r.Require(len(applies) == backlog && late < 0, "of %d writes, number %d is an edit", len(applies), backlog/2+late)
	})
}

func TestEditOvertakesTheWorkloadsThatAnAccountWakes(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		const workloads = 100
		for i := range workloads {
			r.KCP.Put(testrig.InShop(kube.StatefulSets, fmt.Sprint("db-", i)), "spec: {template: {spec: {containers: [{name: app}]}}}")
		}
		start(r)
		r.Cluster.Slow(time.Second)
		r.KCP.Put(testrig.InShop(kube.ServiceAccounts, "default"), "imagePullSecrets: [{name: registry}]")
		r.Pass(time.Second / 2)
		settings := testrig.InShop(kube.ConfigMaps, "settings")
		r.KCP.Put(settings, "{}")
		r.Pass(3 * time.Second) // A worker comes free, asks for discovery, and writes. The workloads take 25 s.
		r.Require(r.Copy(settings) != nil, "the edit waits behind the workloads")
		r.Pass(time.Minute)
		applies := len(r.Cluster.Requests(kube.StatefulSets, "apply"))
		r.Require(applies == 2*workloads, "%d workloads were written %d times", workloads, applies)
	})
}

func TestDataIsDroppedOnceCopiedAndReadOnlyForARepair(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		secret := testrig.InShop(kube.Secrets, "password")
		require := func(when, data string, reads int) {
			r.Helper()
			r.Pass(time.Minute)
			cached, _ := r.Sources.Get(secret)
			r.Require(r.Copy(secret) != nil && string(r.Copy(secret).Raw("data")) == `{"a":"`+data+`"}`, "%s the copy is %v", when, r.Copy(secret))
			r.Require(cached.Raw("data") == nil && cached.Raw("type") != nil, "%s the cache has %v", when, cached.Content())
			r.Require(cached.Labels["app"] == "" && r.Copy(secret).Labels["app"] == "db", "%s the labels are %v and %v", when, cached.Labels, r.Copy(secret).Labels)
			r.Require(len(r.KCP.Requests(kube.Secrets, "get")) == reads, "%s the reads are %v", when, r.KCP.Requests(kube.Secrets, "get"))
		}
		r.KCP.Put(secret, "{metadata: {labels: {app: db}}, type: Opaque, data: {a: b25l}}")
		start(r)
		require("at first", "b25l", 0)
		r.KCP.Put(secret, "data: {a: dHdv}")
		require("after an edit", "dHdv", 0)
		r.Sources.Touch(r.Sources.All("", ""))
		r.Sources.Shards()[0].Relist(kube.Secrets)
		require("after a new list", "dHdv", 0)
		r.Start(parts.Spec(&health.Objects{}))
		require("after a restart", "dHdv", 0)
		r.Cluster.Lose(r.CopyKey(secret))
		require("after the copy was deleted", "dHdv", 1)
		r.Cluster.Put(r.CopyKey(secret), "{metadata: {managedFields: null}, data: {a: null}}")
		require("after the copy was edited", "dHdv", 2)

		r.KCP.Put(secret, "data: null")
		r.Pass(time.Second)
		applies := r.Cluster.Requests(kube.Secrets, "apply")
		r.Require(!strings.Contains(applies[len(applies)-1].Body, "dHdv"), "the removal of the last key was not applied")
	})
}

func TestRefusalCannotQuoteDataThatWasDropped(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		secret := testrig.InShop(kube.Secrets, "password")
		r.KCP.Put(secret, "data: {a: aHVudGVyMg==}")
		problems := start(r)
		r.Cluster.Fail(func(request testrig.Request) *apierrors.StatusError {
			if request.Verb != "delete" {
				return nil
			}
			return apierrors.NewBadRequest(`admission webhook "guard" denied the request: it holds aHVudGVyMg==`)
		})
		r.KCP.Annotate(testrig.West, workload.AnnotationDetach, "remove")
		r.Pass(time.Minute)
		message := problems.Get(secret).Message
		r.Require(strings.Contains(message, `webhook "guard"`) && !strings.Contains(message, "aHVudGVyMg"), "the problem is %q", message)
	})
}
