package coverage

import (
	"errors"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/apiimporter"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

func TestOnlyALastingLackIsIncompatible(t *testing.T) {
	served := &apiimporter.Offer{Served: []schema.GroupResource{kube.Jobs}, Partial: true}
	for name, c := range map[string]struct {
		watch error
		offer *apiimporter.Offer
		want  string
	}{
		"served beside an unrelated failure": {nil, served, workload.ResourceAccepted},
		"not imported yet":                   {nil, nil, ""},
		"not listed yet":                     {downstream.ErrNotListed, served, ""},
		"the cluster is away":                {errors.New("refused"), served, workload.ResourcePending},
		"a gap in discovery":                 {retry.ErrNotServed, &apiimporter.Offer{}, workload.ResourcePending},
		"its discovery fails":                {nil, &apiimporter.Offer{Partial: true}, workload.ResourcePending},
		"readable but not requested":         {nil, &apiimporter.Offer{}, workload.ResourceIncompatible},
		"uninstalled":                        {downstream.ErrUninstalled, served, workload.ResourceIncompatible},
	} {
		if got, _ := judge(kube.Jobs, c.watch, c.offer); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
