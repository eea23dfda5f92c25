package kube

import "testing"

func TestSameButForStatusMissesNoOtherChange(t *testing.T) {
	before, _ := Decode([]byte(`{"metadata":{"uid":"u","resourceVersion":"1"},"spec":{"a":1}}`))
	for after, want := range map[string]bool{
		`{"metadata":{"uid":"u","resourceVersion":"2"},"spec":{"a":1},"status":{"b":2}}`: true,
		`{"metadata":{"uid":"u"},"spec":{"a":2}}`:                                        false,
		`{"metadata":{"uid":"u"}}`:                                                       false,
		`{"metadata":{"uid":"u"},"spec":{"a":1},"data":{}}`:                              false,
		`{"metadata":{"uid":"namesake"},"spec":{"a":1}}`:                                 false,
		`{"metadata":{"uid":"u","finalizers":["f"]},"spec":{"a":1}}`:                     false,
		`{"metadata":{"uid":"u","annotations":{"a":"b"}},"spec":{"a":1}}`:                false,
		`{"metadata":{"uid":"u","deletionGracePeriodSeconds":0},"spec":{"a":1}}`:         false,
		`{"apiVersion":"v2","metadata":{"uid":"u"},"spec":{"a":1}}`:                      false,
	} {
		if object, err := Decode([]byte(after)); err != nil || before.SameButForStatus(object) != want {
			t.Errorf("%s: want %v (%v)", after, want, err)
		}
	}
}

func TestOnlyEqualMetadataIsShared(t *testing.T) {
	first, second := &Object{}, &Object{}
	first.Labels, first.Annotations = map[string]string{"a": "1"}, map[string]string{"b": "1"}
	second.Labels, second.Annotations = map[string]string{"a": "1"}, map[string]string{"b": "2"}
	second.ShareMetadata(first)
	first.Labels["a"] = "shared"
	if second.Labels["a"] != "shared" || second.Annotations["b"] != "2" {
		t.Errorf("it has the labels %v and the annotations %v", second.Labels, second.Annotations)
	}
}
