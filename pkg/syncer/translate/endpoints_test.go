package translate

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestExternalNameCannotLeadToAnotherTenant(t *testing.T) {
	other := workload.Locator{Cluster: "bank", Namespace: "vault"}.DownstreamNamespace()
	for name, refused := range map[string]bool{
		"db.example.com": false, "db.shop.svc.cluster.local": false, "1password.com": false, "ec2-192-0-2-1.example.com": false, "192.0.2.1": false,
		"db." + other + ".example.com": false,

		"db." + other: true, "db." + other + ".": true, "DB." + other + ".SVC": true, "db-0.db." + other + ".svc.cluster.local.": true,
		"10-0-0-1.default.pod.cluster.local": true, "fd00--1.default.pod": true,
		"10.0.0.1": true, "10.0.0.1.": true, "::ffff:10.0.0.1": true, "10.1": true, "012.0.0.1": true, "0xA000001": true, "167772161": true,
	} {
		in := input(kube.Services, object(t, `spec: {type: ExternalName, externalName: "`+name+`"}`))
		in.CheckAddress = func(address netip.Addr) error {
			if netip.MustParsePrefix("10.0.0.0/8").Contains(address) {
				return Refusal("it is the cluster's")
			}
			return nil
		}
		if _, err := Copy(in); errors.As(err, new(Refusal)) != refused {
			t.Errorf("%s gives %v", name, err)
		}
	}
}
