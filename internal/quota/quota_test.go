package quota

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
)

func list(text string) corev1.ResourceList {
	amounts := corev1.ResourceList{}
	for item := range strings.FieldsSeq(text) {
		name, amount, _ := strings.Cut(item, "=")
		amounts[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return amounts
}

func annotated(text string) *workload.SyncTarget {
	return &workload.SyncTarget{ObjectMeta: metav1.ObjectMeta{Name: "west", Annotations: map[string]string{workload.AnnotationQuota: text}}}
}

func TestNamesAreTakenAsTyped(t *testing.T) {
	for typed, want := range map[string]corev1.ResourceName{
		"cpu": "requests.cpu", " Memory\t": "requests.memory", "requests.storage": "requests.storage", "NodePorts": "services.nodeports",
		"bytes": Bytes, "Limits.CPU": "limits.cpu", "requests.nvidia.com/gpu": "requests.nvidia.com/gpu",
		"": "", "cpus": "", "count/pods": "", "nvidia.com/gpu": "", "requests.nvidia.com/-": "",
	} {
		if got, err := ParseName(typed); got != want || (err != nil) != (want == "") {
			t.Errorf("%q gives %q (%v), want %q", typed, got, err, want)
		}
	}
}

func TestAmountsAreCheckedForTheirLimit(t *testing.T) {
	for _, tc := range []struct {
		name                corev1.ResourceName
		typed, want, refuse string
	}{
		{name: "requests.cpu", typed: " 0.5 ", want: "cpu=500m"},
		{name: "requests.memory", typed: "1.5Gi", want: "memory=1536Mi"},
		{name: "pods", typed: "0", want: "pods=0"},
		{name: "pods", typed: " Unlimited", want: "pods=unlimited"},
		{name: "pods", typed: "1.5", refuse: "pods must be a whole number"},
		{name: "requests.memory", typed: "500m", refuse: "memory must be a whole number"},
		{name: "requests.memory", typed: "8GB", refuse: "such as 20, 500m or 8Gi"},
		{name: "pods", typed: "", refuse: "must be a quantity"},
		{name: "pods", typed: "-1", refuse: "at least 0"},
		{name: "requests.storage", typed: "4Pi", refuse: "under 4Pi"},
		{name: "requests.cpu", typed: "1e30", refuse: "under 4Pi"},
	} {
		amount, err := ParseAmount(tc.name, tc.typed)
		if got := Format(corev1.ResourceList{tc.name: amount}); err == nil && got != tc.want || !strings.Contains(fmt.Sprint(err), tc.refuse) || err != nil && tc.refuse == "" {
			t.Errorf("%+v: got %s (%v)", tc, got, err)
		}
	}
}

func TestExceptionsOverlayTheDefault(t *testing.T) {
	text, err := Policy{Default: list("pods=20 requests.cpu=4 objects=100"), Exceptions: map[string]Exception{
		"search": {Hard: list("pods=100 requests.cpu=-1 bytes=1Mi")}, "free": {Hard: list("objects=-1 bytes=-1")},
	}}.Encode()
	if err != nil {
		t.Fatal(err)
	}
	policy, err := Of(annotated("\uFEFF " + text + "\n"))
	if err != nil {
		t.Fatal(err)
	}
	for workspace, want := range map[string]struct {
		all, inCluster string
		objects, bytes int64
	}{
		"other":  {"objects=100 pods=20 cpu=4", "pods=20 cpu=4", 100, 64 << 20},
		"search": {"bytes=1Mi objects=100 pods=100", "pods=100", 100, 1 << 20},
		"free":   {"pods=20 cpu=4", "pods=20 cpu=4", Max, Max},
	} {
		got := want
		got.inCluster, got.all = Format(policy.InCluster(workspace)), Format(policy.For(workspace))
		if got.objects, got.bytes = policy.Synced(workspace, Objects), policy.Synced(workspace, Bytes); got != want {
			t.Errorf("%s has %+v, want %+v", workspace, got, want)
		}
	}
}

func TestPolicyTooLargeForATargetIsRefused(t *testing.T) {
	policy := Policy{Exceptions: map[string]Exception{}}
	for i := range 5000 {
		policy.Exceptions[fmt.Sprint("workspace-", i)] = Exception{Hard: list("pods=1")}
	}
	if _, err := policy.Encode(); err == nil {
		t.Error("it was encoded")
	}
}

func TestDamagedPolicyLeavesTheLastGoodOne(t *testing.T) {
	for _, damaged := range []string{
		``, `{"default":`, `[]`, `{"standard":{"pods":"9"}}`, `{"default":{"cpu":"9"}}`, `{"default":{"pods":"many"}}`, `{"default":{"pods":"-2"}}`,
		`{"exceptions":{"a":{"hard":{"pods":"0.5"}}}}`, `{"default":{"pods":"9"}},"exceptions":{"a":{"hard":{"pods":"1"}}}}`, `{}}`,
	} {
		var current Current
		current.Follow(annotated(damaged))
		if _, known := current.Get(); known {
			t.Errorf("%q counts as a policy", damaged)
		}
		current.Follow(annotated(`{"default":{"pods":"3"}}`))
		current.Follow(annotated(damaged))
		policy, known := current.Get()
		if got := Format(policy.For("a")); !known || got != "pods=3" || !strings.Contains(fmt.Sprint(current.Err()), "kubectl kcp workload quota") {
			t.Errorf("after %q the limits are %q, and the error is %v", damaged, got, current.Err())
		}
	}
}

func TestRemovedAnnotationLiftsTheQuota(t *testing.T) {
	var current Current
	if set := annotated(`{"default":{"pods":"3"}}`); !current.Follow(set) || current.Follow(set) {
		t.Error("a change is not reported exactly once")
	}
	current.Follow(annotated("{"))
	changed := current.Follow(&workload.SyncTarget{})
	if policy, known := current.Get(); !changed || !known || len(policy.For("a")) > 0 || current.Err() != nil {
		t.Errorf("the policy is %v, with the error %v", policy, current.Err())
	}
}

func TestRequestedReadsOnlyRefusalsByAShare(t *testing.T) {
	const rest = ", requested: pods=1,requests.cpu=250m, used: pods=2,requests.cpu=1, limited: pods=2,requests.cpu=1"
	if got := Format(Requested(`pods "web" is forbidden: exceeded quota: kcp-workspace` + rest)); got != "pods=1 cpu=250m" {
		t.Errorf("it reads %q", got)
	}
	if got := Explain("exceeded quota: kcp-workspace" + rest); !strings.Contains(got, "no room for pods=1,requests.cpu=250m more") || strings.Contains(got, "limited") || !IsFull(got) {
		t.Errorf("it is explained as %q", got)
	}
	for _, other := range []string{"exceeded quota: mine" + rest, "exceeded quota: kcp-workspace-2" + rest, "failed quota: kcp-workspace: must specify cpu"} {
		if got := Requested(other); got != nil || Explain(other) != other || IsFull(other) {
			t.Errorf("in %q it reads %v", other, got)
		}
	}
}

func TestFullestGoesByShare(t *testing.T) {
	for _, tc := range []struct {
		hard, used string
		name       corev1.ResourceName
		share      float64
	}{
		{"pods=100 requests.cpu=2 requests.memory=8Gi", "pods=50 requests.cpu=1500m requests.memory=1Gi", "requests.cpu", 0.75},
		{"pods=2", "pods=3 requests.cpu=100", "pods", 1.5},
		{"pods=4 services.nodeports=0", "pods=1", "pods", 0.25},
		{"pods=4 services.nodeports=0", "pods=1 services.nodeports=1", "services.nodeports", 1},
		{"objects=0 pods=4", "", "pods", 0},
		{"", "pods=1", "", 0},
	} {
		if name, share := ParseReport(Report{Hard: list(tc.hard), Used: list(tc.used)}.String()).Fullest(); name != tc.name || share != tc.share {
			t.Errorf("%+v: got %s at %v", tc, name, share)
		}
	}
}

func TestReportKeepsOnlyRealLimits(t *testing.T) {
	for text, want := range map[string]string{`{"hard":{"pods":"2","\u001b[2J":"1","objects":"-5"}}`: "pods=2", `{"hard":{"pods":"2"},"used":3}`: ""} {
		if got := Format(ParseReport(text).Hard); got != want {
			t.Errorf("%s gives %q, want %q", text, got, want)
		}
	}
}
