package syncsettings

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/cli/capability"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func targetWith(name, recorded string) *workload.SyncTarget {
	return &workload.SyncTarget{ObjectMeta: metav1.ObjectMeta{Name: name, UID: "1", Annotations: map[string]string{
		workload.AnnotationCluster: "location", workload.AnnotationSettings: recorded,
	}}}
}

func TestWhatSyncDidNotWriteIsRefused(t *testing.T) {
	good := Settings{Resources: []string{"services"}, KCPNamespace: "default"}
	const known = `{"kcpNamespace":"default",`
	for recorded, want := range map[string]string{
		"": "empty", " \r\n": "empty", "{}": "empty", "null": "empty", `{"resources":["services"]}`: "incomplete",
		"false": "not the JSON", "[]": "not the JSON", `{"resources":`: "not the JSON",
		known + `"resources":[]}`:                                      "no resource",
		known + `"resources":["*"]}`:                                   `"*" is not a resource`,
		known + `"resources":["pods"],"namespace":"A b"}`:              "not a namespace",
		known + `"resources":["pods"],"replicas":-1}`:                  "negative",
		known + `"resources":["pods"],"syncerArgs":["--resources=x"]}`: "cannot set",
		good.Encode(targetWith("east", "").Identity()):                 "another target",
		good.Encode(workload.Identity{Cluster: "other", Name: "west"}): "another target",
	} {
		s, err := Of(capability.Set{}, targetWith("west", recorded))
		if err == nil || !strings.Contains(err.Error(), workload.AnnotationSettings) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want a refusal with %q", recorded, err, want)
		}
		if !slices.Equal([]string{s.KCPNamespace, s.Namespace}, []string{"default", ""}) {
			t.Errorf("%q leaves %+v, want the defaults", recorded, s)
		}
	}
}

func TestWhatSyncWroteIsRead(t *testing.T) {
	want := Settings{Resources: []string{"jobs.batch"}, KCPNamespace: "syncers", SyncerArgs: []string{"--workers=2"}}
	own := want.Encode(targetWith("west", "").Identity())
	firstRelease := `{"resources":["jobs.batch"],"kcpNamespace":"syncers","replicas":0,"syncerArgs":["--workers=2"]}`
	for _, recorded := range []string{own, "\uFEFF" + own + "\r\n", firstRelease} {
		if got, err := Of(capability.Set{}, targetWith("west", recorded)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v, %v", recorded, got, err)
		}
	}
	if _, err := Of(capability.V011, targetWith("west", `{"kcpNamespace":"default","replicas":2}`)); err != nil {
		t.Errorf("where the exports decide, no resource need be named: %v", err)
	}
}

func TestNewDefaultsReachOnlyTargetsThatHadTheOld(t *testing.T) {
	old := Settings{Resources: append([]string{"storageclasses.storage.k8s.io"}, defaults[0].resources...)}.WithNewDefaults()
	if !slices.Contains(old.Resources, "daemonsets.apps") || len(old.Shown) != 2 {
		t.Errorf("a target with the old defaults, which syncs StorageClasses, gets %+v", old)
	}
	for _, chosen := range []Settings{{Resources: []string{"services"}}, {Resources: defaults[0].resources, DefaultsVersion: old.DefaultsVersion}} {
		if got := chosen.WithNewDefaults(); len(got.Resources) != len(chosen.Resources) || len(got.Shown) > 0 {
			t.Errorf("%+v becomes %+v", chosen, got)
		}
	}
}
