package warnings

import (
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// TestMain fixes the seed, so that every run tries the same cases. The flags still override it.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

var now = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func member(t *testing.T, resource schema.GroupResource, text string) downstream.Member {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	object, err := kube.Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	return downstream.Member{Object: object, Key: kube.Key{Resource: resource}}
}

func TestPodStatesBecomeWarnings(t *testing.T) {
	const crashing = `CrashLoopBackOff: container "app" keeps exiting with code 1 (Error)`
	const exit = "{terminated: {exitCode: 1, reason: Error}}"
	for state, want := range map[string]string{
		`state: {waiting: {reason: ContainerCreating}}`:                         "",
		`state: {waiting: {reason: ErrImagePull, message: denied}}`:             `ImagePullBackOff: container "app" cannot pull "x": denied`,
		`state: {waiting: {reason: CreateContainerConfigError, message: gone}}`: `CreateContainerConfigError: container "app" cannot start: gone`,
		`state: {waiting: {reason: CrashLoopBackOff}}, lastState: ` + exit:      crashing,
		`restartCount: 2, state: ` + exit:                                       crashing,
		`restartCount: 2, state: {running: {}}, lastState: ` + exit:             crashing,
		`restartCount: 2, ready: true, lastState: ` + exit:                      "",
		`restartCount: 1, lastState: ` + exit:                                   "",
	} {
		pod := member(t, kube.Pods, `{status: {containerStatuses: [{name: app, image: x, `+state+`}]}}`)
		if got := summarize(family{}.stateFindings(pod)).Message; got != want {
			t.Errorf("%s gave %q, want %q", state, got, want)
		}
	}
}

func TestEventCountsUntilItsCauseHasEnded(t *testing.T) {
	widgets := schema.GroupResource{Group: "example.com", Resource: "widgets"}
	const ready = `status: {conditions: [{type: Ready, status: "True"}]}`
	for _, c := range []struct {
		resource schema.GroupResource
		fields   string
		age      time.Duration
		want     bool
	}{
		{kube.Pods, `status: {phase: Pending}`, 0, true},
		{kube.Pods, `status: {phase: Running}`, 0, false},
		{kube.StatefulSets, `spec: {replicas: 2}, status: {replicas: 1}`, 0, true},
		{kube.StatefulSets, `spec: {replicas: 2}, status: {replicas: 1}`, time.Hour, false}, // It has made a pod since.
		{kube.StatefulSets, `spec: {replicas: 1}, status: {replicas: 1}`, 0, false},
		{kube.Jobs, `status: {conditions: [{type: Failed, status: "True"}]}`, 0, false},
		{kube.Claims, `status: {phase: Pending}`, time.Hour, true},
		{kube.Claims, `status: {phase: Bound}`, 0, false},
		{kube.Services, `spec: {type: ClusterIP}`, 0, false},
		{kube.Services, `spec: {type: LoadBalancer}`, 0, true},
		{kube.Services, `spec: {type: LoadBalancer}, status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}`, 0, false},
		{widgets, `status: {}`, 0, true},
		{widgets, `status: {}`, noticeLife, false},
		{widgets, ready, 0, false},
	} {
		f := family{now: now, members: []downstream.Member{
			member(t, c.resource, `{metadata: {uid: root}, `+c.fields+`}`),
			member(t, kube.Pods, `{metadata: {creationTimestamp: "2026-01-01T11:30:00Z", ownerReferences: [{uid: root, controller: true}]}, `+ready+`}`),
		}}
		f.notices = func(types.UID) []downstream.Notice {
			return []downstream.Notice{{Type: "Warning", Reason: "Trouble", Last: now.Add(-c.age)}, {Type: "Normal", Last: now}}
		}
		if got := f.findings(); (len(got) == 1) != c.want || len(got) > 1 {
			t.Errorf("%s with %s, %s later: got %v, want %v", c.resource, c.fields, c.age, got, c.want)
		}
	}
}

func TestSummaryIgnoresOrderAndRepeats(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		word := rapid.SampledFrom([]string{"A", "B", "C", "D", "not a reason", ""})
		findings := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) finding {
			return finding{reason: word.Draw(t, "reason"), subject: word.Draw(t, "subject"), detail: word.Draw(t, "detail"), at: time.Unix(rapid.Int64Range(0, 2).Draw(t, "at"), 0)}
		}), 1, 8).Draw(t, "findings")
		want := summarize(findings)
		got := summarize(rapid.Permutation(append(findings, findings...)).Draw(t, "shuffled"))
		if got != want || !conditionReason.MatchString(got.Reason) || strings.Count(got.Message, "\n") >= maxFindings {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func TestVerdictsAreRateLimited(t *testing.T) {
	c := &Controller{
		config: Config{Board: health.NewBoard(klog.Background())}, shown: map[kube.Key]shown{},
		pacer: retry.Pacer{Backoff: retry.Backoff{First: time.Hour, Max: time.Hour}, Free: 3},
	}
	first, reworded := summarize([]finding{{reason: "A", detail: "one"}}), summarize([]finding{{reason: "A", detail: "two"}})
	for i, step := range []struct {
		verdict summary
		waits   bool
	}{{summary{}, false}, {first, false}, {reworded, true}, {summary{}, false}, {first, false}, {summary{}, true}} {
		if wait := c.delay(kube.Key{}, step.verdict); (wait > 0) != step.waits {
			t.Errorf("verdict %d waits %s", i, wait)
		}
	}
}

func TestReplicaFailureFollowsItsNewestCause(t *testing.T) {
	const share, own = "exceeded quota: kcp-workspace, requested: pods=1, used: pods=0, limited: pods=0", "exceeded quota: mine"
	replicas := member(t, kube.ReplicaSets, `{status: {conditions: [{type: ReplicaFailure, status: "True", reason: FailedCreate,
  lastTransitionTime: "2026-01-01T12:00:00Z", message: "`+share+`"}]}}`)
	judge := func(notices ...downstream.Notice) summary {
		return summarize(family{members: []downstream.Member{replicas}, notices: func(types.UID) []downstream.Notice { return notices }, now: now}.findings())
	}
	for after, want := range map[time.Duration]string{-time.Second: share, 0: own, time.Second: own} {
		got := judge(downstream.Notice{Reason: "FailedCreate", Message: own, Last: now.Add(after)}, downstream.Notice{Reason: "FailedCreate", Message: share, Last: now})
		if got.Message != "FailedCreate: "+want || (got.topics == judge().topics) != (want == share) {
			t.Errorf("with an Event %s after the condition, the warning is %+v", after, got)
		}
	}
}
