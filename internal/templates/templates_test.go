package templates_test

import (
	"testing"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/templates"
	"github.com/syncer/syncer/internal/testrig"
)

func TestTemplatesAreLoadingUntilNamespacesAndWorkloadsAreListed(t *testing.T) {
	for _, late := range []kube.Key{testrig.Shop, testrig.InShop(kube.StatefulSets, "db")} {
		testrig.OnCurrent(t, func(r *testrig.Rig) {
			r.KCP.Block("list", late.Resource)
			r.Start()
			reader := templates.Reader{Sources: r.Sources}
			r.Require(reader.Loading(testrig.Shop), "they are known without %s", late.Resource)
			r.KCP.Fail(nil)
			r.Pass(time.Minute)
			r.Require(!reader.Loading(testrig.Shop) && !reader.Loading(testrig.Shop.Sibling(kube.Namespaces, "gone")), "they never load")
		})
	}
}
