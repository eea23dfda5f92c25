package workload

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestMirrorIsKnownByEitherMarkerButNotItsClone(t *testing.T) {
	label, stamp := map[string]string{LabelMirror: "key"}, map[string]string{AnnotationMirror: MirrorStamp{Target: "key", Name: "web", UID: "u"}.String()}
	for name, c := range map[string]struct {
		kind string
		meta metav1.ObjectMeta
		want bool
	}{
		"stamp":      {"Pod", metav1.ObjectMeta{Name: "web", Annotations: stamp}, true},
		"label":      {"Job", metav1.ObjectMeta{Name: "web", Labels: label}, true},
		"clone":      {"Pod", metav1.ObjectMeta{Name: "clone", Labels: label, Annotations: stamp}, false},
		"other kind": {"Deployment", metav1.ObjectMeta{Name: "web", Labels: label, Annotations: stamp}, false},
		"garbage":    {"Pod", metav1.ObjectMeta{Name: "web", Annotations: map[string]string{AnnotationMirror: "{"}}, false},
	} {
		if got, mirror := MirrorStampOf(c.kind, &c.meta); mirror != c.want || mirror && got.Target != "key" {
			t.Errorf("%s: got %+v, %v", name, got, mirror)
		}
	}
}

func TestEventsNeedAKnownRecentKCP(t *testing.T) {
	for gitVersion, want := range map[string]bool{
		"v1.33.5+kcp-v0.29.0": true, "v1.34.0+kcp-v0.32.3-12-gabcdef": true, "v1.40.0+kcp-v1.0.0": true,
		"v1.32.3+kcp-v0.28.3": false, "v1.24.3+kcp-v0.11.0": false, "v1.33.0": false, "": false,
	} {
		if err := CheckEventsClaim(gitVersion); (err == nil) != want {
			t.Errorf("%q: %v", gitVersion, err)
		}
	}
}

func TestCloneOfAMirrorInAnotherPlaceIsNone(t *testing.T) {
	for in, want := range map[string]bool{"tenant/shop": true, "": true, "tenant/other": false, "other/shop": false} {
		stamp := MirrorStamp{Target: "key", Name: "web", In: in, UID: "pod"}
		meta := metav1.ObjectMeta{
			Namespace: "shop", Name: "web", Annotations: map[string]string{AnnotationCluster: "tenant", AnnotationMirror: stamp.String()},
		}
		if _, mirror := MirrorStampOf("Pod", &meta); mirror != want {
			t.Errorf("with a stamp from %q it is a mirror: %t", in, mirror)
		}
	}
}

func TestMarkersCopiedFromAnotherKindMakeNoMirror(t *testing.T) {
	for stamped, want := range map[string]bool{"Secret": true, "Service": false, "": false} {
		stamp := MirrorStamp{Target: "key", Name: "db", Kind: stamped, UID: "u"}
		meta := metav1.ObjectMeta{Name: "db", Labels: map[string]string{LabelMirror: "key"}, Annotations: map[string]string{AnnotationMirror: stamp.String()}}
		if _, mirror := MirrorStampOf("Secret", &meta); mirror != want {
			t.Errorf("with the stamp of a %q a Secret is a mirror: %t", stamped, mirror)
		}
	}
}
