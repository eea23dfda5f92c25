package capability

import (
	"strings"
	"testing"
)

func TestGenerationIsToldByDiscovery(t *testing.T) {
	for served, want := range map[string]Set{
		"apis.kcp.io/v1alpha1 scheduling.kcp.io/v1alpha1": V011,
		"apis.kcp.io/v1alpha1 workload.kcp.io/v1alpha1":   {APIsVersion: V1alpha1},
		"apis.kcp.io/v1alpha2 apis.kcp.io/v1alpha1":       {APIsVersion: V1alpha2},
		"apis.kcp.io/v1alpha2":                            {APIsVersion: V1alpha2},
	} {
		if got, err := Of(strings.Fields(served)); got != want || err != nil {
			t.Errorf("%s: %#v, %v", served, got, err)
		}
	}
	if _, err := Of([]string{"apps/v1"}); err == nil || !strings.Contains(err.Error(), "must be kcp") {
		t.Errorf("a plain cluster gives %v", err)
	}
}
