package mirror

import (
	"flag"
	"os"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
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

const held = "finalizer"

func withUID(uid types.UID) *kube.Object {
	return &kube.Object{ObjectMeta: metav1.ObjectMeta{UID: uid}}
}

// steady is a running pod with a mirror that is in order.
func steady() view {
	mirror := withUID("mirror")
	mirror.Finalizers, mirror.OwnerReferences = []string{held}, []metav1.OwnerReference{{UID: "owner", Controller: new(true)}}
	return view{
		mirror: upstream.Source{Object: mirror}, stamp: workload.MirrorStamp{UID: "pod"},
		wanted: &translate.Mirror{Real: withUID("pod")}, owner: upstream.Source{Object: withUID("owner")},
	}
}

type change func(*view)

func deleted(v *view)     { v.mirror.DeletionTimestamp = &metav1.Time{} }
func terminating(v *view) { v.wanted.Real.DeletionTimestamp = &metav1.Time{} }
func unheld(v *view)      { v.mirror.Finalizers = nil }
func namesake(v *view)    { v.wanted.Real.UID = "next" }
func reowned(v *view)     { v.owner.UID = "next" }
func orphaned(v *view)    { v.mirror.OwnerReferences = nil }
func unstamped(v *view)   { v.stamp.UID = "" }
func unwanted(v *view)    { v.wanted = nil }
func frozen(v *view)      { v.wanted, v.frozen = nil, true }
func absent(v *view)      { v.mirror.Object = nil }

func TestDecide(t *testing.T) {
	for name, c := range map[string]struct {
		changes []change
		want    action
	}{
		"in order":                       {nil, update},
		"new pod":                        {[]change{absent}, create},
		"pod that is already ending":     {[]change{terminating, absent}, leave},
		"pod begins to end":              {[]change{terminating}, terminate},
		"pod is ending":                  {[]change{terminating, deleted}, update},
		"pod is gone":                    {[]change{unwanted}, remove},
		"pod is gone at last":            {[]change{deleted, unwanted}, release},
		"pod is replaced":                {[]change{namesake}, remove},
		"owner is replaced":              {[]change{reowned}, reown},
		"tenant deletes":                 {[]change{deleted}, judge},
		"only the label":                 {[]change{unstamped, unwanted}, release},
		"workspace out of sight":         {[]change{frozen}, leave},
		"deleted while out of our sight": {[]change{deleted, frozen}, release},
	} {
		v := steady()
		for _, apply := range c.changes {
			apply(&v)
		}
		if got := decide(v, held); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestNothingButADeletionOfThisPodsMirrorRestartsIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v, others := steady(), 0
		isDeleted := rapid.Bool().Draw(t, "deleted")
		if isDeleted {
			deleted(&v)
		}
		for _, apply := range []change{terminating, unheld, namesake, reowned, orphaned, unstamped, unwanted, frozen, absent} {
			if rapid.IntRange(0, 5).Draw(t, "change") == 5 {
				apply(&v)
				others++
			}
		}
		got := decide(v, held)
		if (got == judge) != (isDeleted && others == 0) {
			t.Fatalf("got %s for %+v", got, v)
		}
		if isDeleted && v.mirror.Object != nil && v.wanted == nil && got != release {
			t.Fatalf("%s leaves the finalizer on a mirror with no pod to wait for", got)
		}
	})
}
