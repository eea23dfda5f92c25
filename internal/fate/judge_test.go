package fate_test

import (
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/fate"
	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/internal/testrig"
)

// interrupted lets something happen in the middle of a look, after the source was not found.
type interrupted struct {
	generation.Generation
	happen func()
}

func (g interrupted) KindsKnown() bool {
	g.happen()
	return g.Generation.KindsKnown()
}

func TestASourceWhoseCacheLoadsDuringALookIsNotMissing(t *testing.T) {
	claim := testrig.InShop(kube.Claims, "data")
	for _, late := range []schema.GroupResource{testrig.Exports, testrig.EndpointSlices, kube.Claims} {
		testrig.OnCurrent(t, func(r *testrig.Rig) {
			r.KCP.Put(claim, "{}")
			r.KCP.Block("list", late)
			r.Start()
			kcp := interrupted{r.Upstream, sync.OnceFunc(func() {
				r.KCP.Fail(nil)
				r.Pass(time.Minute)
			})}
			v := fate.Judge{Sources: r.Sources, KCP: kcp, Cluster: r.Copies, TargetKey: r.ID.Key()}.Look(claim)
			r.Require(v.Facts.Source == lifecycle.Standing, "when %s are listed late, the source is %v", late, v.Facts.Source)
		})
	}
}
