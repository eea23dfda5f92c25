package placement

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// addTogether adds namespaces that stay with their workspace.
func (l *location) addTogether(of *family, names ...string) (added []*request) {
	for _, name := range names {
		r := l.add(name)
		r.together, r.family = true, func(string) family { return *of }
		added = append(added, r)
	}
	return added
}

func (l *location) requireCounts(t *testing.T, want string) {
	t.Helper()
	if got := fmt.Sprint(l.counts()); got != want {
		t.Fatalf("the namespaces are at %s, want %s", got, want)
	}
}

func (l *location) setFree(target, cpu, memory string) {
	l.targets[target].Status.Capacity = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("64"), corev1.ResourceMemory: resource.MustParse("64Gi")}
	l.targets[target].Status.Allocatable = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

func TestWorkspaceIsPlacedAndHandedOverAsOne(t *testing.T) {
	l := newLocation("a", "b", "c")
	all := l.addTogether(&family{}, "web", "db")
	l.pass(0)
	l.elect()
	all = append(all, l.addTogether(&family{}, "later")...)
	l.pass(0)
	l.requireCounts(t, "map[a:3]")

	l.drain("a")
	l.pass(0)
	all[0].current.Arrival.Ready, all[1].current.Arrival.Ready = true, true
	l.pass(time.Minute)
	l.requireCounts(t, "map[a>b:3]")
	all[2].current.Arrival.Ready = true
	l.pass(5 * time.Second)
	l.requireCounts(t, "map[b:3]")
}

func TestWorkspaceFailsOverAsOneToATargetThatServesItAll(t *testing.T) {
	l := newLocation("a", "b", "c")
	c := l.targets["c"]
	c.Status.SyncedResources = append(c.Status.SyncedResources, workload.SyncedResource{Resource: "services", State: workload.ResourceAccepted})
	l.addTogether(&family{kinds: []schema.GroupResource{kube.Services}}, "web", "db", "cache")
	l.pass(0)
	l.silent["a"] = true
	l.pass(10 * time.Minute)
	l.requireCounts(t, "map[c:3]")
}

func TestOneNamespacesDataKeepsItsWorkspace(t *testing.T) {
	l, held := newLocation("a", "b"), &family{anchor: "db"}
	web := l.addTogether(held, "web")[0]
	l.pass(0)
	l.drain("a")
	l.pass(time.Hour)
	web.require(t, "a", "it stays with the namespace db")
	held.anchor = ""
	l.pass(time.Minute)
	web.require(t, "a>b", "a is draining")
}

func TestSplitWorkspaceIsLeftAsItIs(t *testing.T) {
	l := newLocation("a", "b")
	web, db := l.add("web"), l.add("db")
	l.pass(0)
	web.together, db.together = true, true
	l.elect()
	l.pass(time.Hour)
	l.requireCounts(t, "map[a:1 b:1]")
}

func TestNewNamespaceGoesWhereThereIsRoom(t *testing.T) {
	l := newLocation("few", "lopsided", "roomy")
	l.setFree("few", "2", "4Gi")
	l.setFree("lopsided", "60", "1Gi")
	l.setFree("roomy", "30", "40Gi")
	for i := range 5 {
		l.add(fmt.Sprint(i))
	}
	l.pass(0)
	l.requireCounts(t, "map[roomy:5]")

	large := l.add("large")
	large.needs = func() corev1.ResourceList { return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("62")} }
	l.pass(time.Minute)
	large.require(t, "", "no cluster that it may go to has room for it: few has too little left of cpu")
	l.targets["few"].Annotations[workload.AnnotationElastic] = "true"
	l.pass(0)
	large.require(t, "few", "")
}

func TestFullClusterTakesWhatMustMoveAndNothingNew(t *testing.T) {
	l, running := onWest("east")
	l.setFree("east", "0", "4Gi")
	l.drain("west")
	empty := l.add("empty")
	l.pass(0)
	running.require(t, "west>east", "west is draining")
	empty.require(t, "", "has room for it")
}

func TestCrowdOfNamespacesMovesNoOtherWorkspace(t *testing.T) {
	l := newLocation("a", "b")
	addTo := func(workspace, name string) *request {
		r := l.addTogether(&family{}, workspace+"/"+name)[0]
		r.cluster = workspace
		return r
	}
	l.setFree("a", "60", "60Gi")
	l.setFree("b", "10", "10Gi")
	first := addTo("quiet", "first")
	l.pass(0)
	for i := range 2000 {
		addTo("noisy", fmt.Sprint(i))
	}
	l.pass(0)
	second, newcomer := addTo("quiet", "second"), addTo("newcomer", "first")
	l.pass(0)
	for _, r := range []*request{first, second, newcomer} {
		r.require(t, "a", "")
	}

	l.setFree("a", "1", "1Gi")
	third, late := addTo("quiet", "third"), addTo("late", "first")
	l.pass(0)
	third.require(t, "a", "")
	late.require(t, "b", "")
}
