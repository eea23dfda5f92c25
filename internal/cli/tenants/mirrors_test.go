package tenants

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestOnlyTheTargetsOwnMirrorsAreDeleted(t *testing.T) {
	west, east := workload.Identity{Cluster: "location", Name: "west"}, workload.Identity{Cluster: "location", Name: "east"}
	stamp := func(o *kube.Object, s workload.MirrorStamp) {
		o.Annotations = map[string]string{workload.AnnotationMirror: s.String()}
	}
	for name, change := range map[string]func(*kube.Object){
		"a mirror":                        func(*kube.Object) {},
		"the label alone":                 func(o *kube.Object) { o.Annotations = nil },
		"a malformed stamp":               func(o *kube.Object) { o.Annotations[workload.AnnotationMirror] = "false" },
		"a clone":                         func(o *kube.Object) { o.Name = "clone" },
		"another target's":                func(o *kube.Object) { stamp(o, workload.MirrorStamp{Target: east.Key(), Name: o.Name, UID: "1"}) },
		"a source that another holds":     func(o *kube.Object) { o.Finalizers = []string{east.Finalizer()} },
		"a source that has been released": func(o *kube.Object) { o.OwnerReferences = nil },
	} {
		o := &kube.Object{TypeMeta: metav1.TypeMeta{Kind: "Job"}, ObjectMeta: metav1.ObjectMeta{
			Name: "once", Labels: map[string]string{workload.LabelMirror: west.Key()}, OwnerReferences: []metav1.OwnerReference{{Controller: new(true)}},
		}}
		stamp(o, workload.MirrorStamp{Target: west.Key(), Name: o.Name, UID: "1"})
		if change(o); isMirrorOf(o, west) != (name == "a mirror") {
			t.Errorf("%s is deleted: %t", name, isMirrorOf(o, west))
		}
	}
}
