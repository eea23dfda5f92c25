package allowance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

func entryOf(name string, created, bytes int64, running bool) entry {
	object := &kube.Object{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: metav1.Unix(created, 0)}, Size: int32(bytes)}
	return entry{Source: upstream.Source{Object: object, Key: kube.Key{Name: name}}, running: running}
}

// ranked weighs the entries in their order, and then ranks them.
func ranked(entries []entry, limits weight) *account {
	a := newAccount()
	for _, e := range entries {
		a.admit(e.Key, weightOf(e.Key, e.Object), limits)
	}
	a.rank(entries, limits)
	return a
}

func TestRankingLeavesWhatItHasNotSeen(t *testing.T) {
	limits, cached, gone := weight{1, 100}, entryOf("cached", 1, 1, false), entryOf("gone", 0, 1, true)
	a := ranked([]entry{cached}, limits)
	late := kube.Key{Name: "late"}
	a.admit(late, weight{1, 1}, limits)
	if a.rank([]entry{cached, gone}, limits); len(a.refused) != 1 || a.refused[late].limit != quota.Objects || a.used != (weight{1, 1}) {
		t.Errorf("it refuses %v, and uses %v", a.refused, a.used)
	}
}

func TestAccountRefusesWhatDoesNotFit(t *testing.T) {
	a := newAccount()
	for _, step := range []struct {
		why, name string
		bytes     int64
		limits    weight
		want      corev1.ResourceName
		used      weight
	}{
		{"it fits", "a", 60, weight{2, 100}, "", weight{1, 60}},
		{"it is too large", "b", 41, weight{2, 100}, quota.Bytes, weight{1, 60}},
		{"it has shrunk", "b", 40, weight{2, 100}, "", weight{2, 100}},
		{"it is one too many", "c", 0, weight{2, 100}, quota.Objects, weight{2, 100}},
		{"it came before the count was lowered", "a", 50, weight{1, 100}, "", weight{2, 90}},
		{"it has grown too much", "a", 61, weight{2, 100}, quota.Bytes, weight{1, 40}},
	} {
		key := kube.Key{Name: step.name}
		if a.admit(key, weight{1, step.bytes}, step.limits); a.refused[key].limit != step.want || a.used != step.used {
			t.Fatalf("%s: %s is refused for %q, and %v is used", step.why, step.name, a.refused[key].limit, a.used)
		}
	}
	for _, name := range []string{"a", "b", "c"} {
		if key := (kube.Key{Name: name}); !a.forget(key) || a.forget(key) {
			t.Errorf("%s is not forgotten exactly once", name)
		}
	}
	if a.used != (weight{}) {
		t.Errorf("an empty account uses %v", a.used)
	}
}

func TestRankingPrefersWhatRunsAndThenTheOldest(t *testing.T) {
	got := ranked([]entry{
		entryOf("young", 3, 1, false), entryOf("old", 2, 1, false), entryOf("bloated", 1, 95, true), entryOf("running", 4, 10, true),
	}, weight{2, 100}).refused
	if want := (map[kube.Key]refusal{{Name: "young"}: {weight{1, 1}, quota.Objects}, {Name: "bloated"}: {weight{1, 95}, quota.Bytes}}); !maps.Equal(got, want) {
		t.Errorf("it refuses %v, want %v", got, want)
	}
}

func TestRankingKeepsWhatRunsInAnyOrder(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		limits, entries := weight{random.Int64N(12), random.Int64N(80)}, make([]entry, 12)
		for i := range entries {
			entries[i] = entryOf(fmt.Sprint(i), random.Int64N(3), random.Int64N(10), random.IntN(2) == 0)
		}
		first := ranked(entries, limits)
		random.Shuffle(len(entries), func(i, j int) { entries[i], entries[j] = entries[j], entries[i] })
		if again := ranked(entries, limits); !maps.Equal(first.refused, again.refused) || first.used.bytes > limits.bytes {
			t.Fatalf("seed %d: it refuses %v and then %v, and uses %v of %v", seed, first.refused, again.refused, first.used, limits)
		}
		for _, e := range entries {
			if refused := first.refused[e.Key].limit; e.running && refused == quota.Objects || !e.running && refused == "" && first.used.objects > limits.objects {
				t.Fatalf("seed %d: %s (running: %t) is refused for %q, with %v used of %v", seed, e.Name, e.running, refused, first.used, limits)
			}
		}
	}
}

func TestOneWorkspaceNeverUsesUpAnothers(t *testing.T) {
	k := &Keeper{config: Config{Policy: &quota.Current{}}, queue: retry.NewQueue("allowance"), accounts: map[string]*account{}}
	k.config.Policy.Follow(&workload.SyncTarget{ObjectMeta: metav1.ObjectMeta{
		Annotations: map[string]string{workload.AnnotationQuota: `{"default":{"objects":"2","bytes":"1Ki"}}`},
	}})
	source := func(workspace string, i int, bytes int32) upstream.Source {
		return upstream.Source{Key: kube.Key{Cluster: workspace, Name: fmt.Sprint(i)}, Object: &kube.Object{Size: bytes}}
	}
	for i := range 1000 {
		k.Weigh(source("noisy", i, 500).Key, source("noisy", i, 500).Object)
	}
	if got := k.Foresee(source("quiet", 0, 2000)); !strings.Contains(got, "1Ki bytes") {
		t.Errorf("a first object that is too large is told %q", got)
	}
	for i, want := range []string{"", "", "raise the limit on objects"} {
		s := source("quiet", i, 100)
		foreseen := k.Foresee(s)
		if k.Weigh(s.Key, s.Object); k.Refusal(s.Key) != foreseen || !strings.HasSuffix(foreseen, want) || (foreseen == "") != (want == "") {
			t.Errorf("object %d is told %q and then %q, want %q", i, foreseen, k.Refusal(s.Key), want)
		}
	}
	if got := quota.Format(k.Used("quiet")); got != "bytes=64Ki objects=2" {
		t.Errorf("the quiet workspace uses %s", got)
	}
}
