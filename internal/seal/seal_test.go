package seal

import (
	"testing"

	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestSealIsGoodForOneDecisionOnOneNamespace(t *testing.T) {
	west, shop := workload.Identity{Name: "west", UID: "secret"}, Namespace{Cluster: "tenant", UID: "shop"}
	targets := func(name string) (workload.Identity, bool) { return west, name == west.Name }
	granted := workload.Placement{Target: new(west.Grant(shop.Cluster, shop.UID))}
	for name, tc := range map[string]struct {
		change func(*workload.Placement, *Namespace)
		want   Trust
	}{
		"as written":        {func(*workload.Placement, *Namespace) {}, Sealed},
		"another reason":    {func(p *workload.Placement, _ *Namespace) { p.Reason, p.Arrival.Ready = "x", true }, Sealed},
		"without a seal":    {func(p *workload.Placement, _ *Namespace) { *p = granted }, Granted},
		"only a reason":     {func(p *workload.Placement, _ *Namespace) { *p = workload.Placement{Reason: "x"} }, None},
		"no target":         {func(p *workload.Placement, _ *Namespace) { p.Target = nil }, None},
		"a next target":     {func(p *workload.Placement, _ *Namespace) { p.Next = p.Target }, None},
		"another serial":    {func(p *workload.Placement, _ *Namespace) { p.Serial++ }, None},
		"an unknown sealer": {func(p *workload.Placement, _ *Namespace) { p.Seal.Name = "east" }, None},
		"another namespace": {func(_ *workload.Placement, n *Namespace) { n.UID = "other" }, None},
		"another workspace": {func(_ *workload.Placement, n *Namespace) { n.Cluster = "other" }, None},
	} {
		p, namespace := Sign(workload.Placement{Target: granted.Target, Serial: 7}, shop, west), shop
		tc.change(&p, &namespace)
		if got := Check(p, namespace, targets); got != tc.want {
			t.Errorf("%s: %v, want %v", name, got, tc.want)
		}
	}
}

func TestStoredSealsStayGood(t *testing.T) {
	p := Sign(workload.Placement{
		Target: &workload.Grant{Name: "west", Proof: "p"}, Serial: 7,
	}, Namespace{"tenant", "shop"}, workload.Identity{UID: "secret"})
	if p.Seal.Proof != "eSa3CARgakQE-Ixc7gdC-w" {
		t.Errorf("the seal is now %s", p.Seal.Proof)
	}
}
