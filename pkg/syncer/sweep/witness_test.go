package sweep

import (
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestWitnessesTellNamesakesApartAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w witnesses
		key := keyOf("a")
		w.record(key, &kube.Object{ObjectMeta: metav1.ObjectMeta{UID: "first", Annotations: map[string]string{workload.AnnotationKeep: "True"}}})
		time.Sleep(witnessMemory / 2)
		w.record(key, &kube.Object{ObjectMeta: metav1.ObjectMeta{UID: "second"}})
		if !w.find(key, "first").keep || w.find(key, "").uid != "second" || w.find(key, "third") != (witness{}) {
			t.Errorf("it mixes up %+v", w.seen)
		}
		time.Sleep(witnessMemory / 2)
		if !w.expire(key) || w.find(key, "first") != (witness{}) || w.find(key, "second") == (witness{}) {
			t.Errorf("after the first has expired it has %+v", w.seen)
		}
		time.Sleep(witnessMemory / 2)
		if w.expire(key) || len(w.seen) > 0 {
			t.Errorf("it still has %+v", w.seen)
		}
	})
}
