package sweep

import (
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestDeletionsTellNamesakesApartAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d deletions
		key := keyOf("a")
		d.record(key, &kube.Object{ObjectMeta: metav1.ObjectMeta{UID: "first", Annotations: map[string]string{workload.AnnotationKeep: "True"}}})
		time.Sleep(deletionMemory / 2)
		d.record(key, &kube.Object{ObjectMeta: metav1.ObjectMeta{UID: "second"}})
		if d.find(key, "first").keep != lifecycle.Kept || d.find(key, "").uid != "second" || d.find(key, "third") != (deletion{}) {
			t.Errorf("it mixes up %+v", d.seen)
		}
		time.Sleep(deletionMemory / 2)
		if !d.expire(key) || d.find(key, "first") != (deletion{}) || d.find(key, "second") == (deletion{}) {
			t.Errorf("after the first has expired it has %+v", d.seen)
		}
		time.Sleep(deletionMemory / 2)
		if d.expire(key) || len(d.seen) > 0 {
			t.Errorf("it still has %+v", d.seen)
		}
	})
}
