package translate

import (
	"reflect"
	"testing"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestKeysOfKCPItselfAreNeverCopied(t *testing.T) {
	got := portable(map[string]string{
		"kcp.io/original-api-version": "", workload.AnnotationCluster: "a", workload.AnnotationLocator: "{}", workload.LabelTenant: "b",
		workload.AnnotationKeep: "true", "example.com/kcp.io": "c",
	})
	if want := (kube.Map{workload.AnnotationKeep: "true", "example.com/kcp.io": "c"}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
