package workload

import "testing"

func TestNamesMatchKCP(t *testing.T) {
	id := Identity{Cluster: "1qfugs714hb9wy2s", Name: "west", UID: "8f597d08-4a75-44e7-847a-fd87c05fbe19"}
	const cluster = "2x8ab3kq0mzt7c1d"
	for _, tc := range []struct{ name, got, want string }{
		{"key", id.Key(), "6jpAILFuhXMoKA74sP8DiXk3Pt9c2jaQ4wgNir"},
		{"syncer", id.SyncerID(), "kcp-syncer-west-xptjrvsn"},
		{"dns", id.DNSID(cluster), "kcp-dns-west-xptjrvsn-jyivahf8"},
		{"tenant", id.TenantID(cluster), "43iasLwYeXw6H7NeTP7zA3BU2LNm6Wpof4fNyk"},
		{"namespace", Locator{id, cluster, "default"}.DownstreamNamespace(), "kcp-bd6ac3v0pove"},
		{"namespace with a zero byte", Locator{id, cluster, "ns146"}.DownstreamNamespace(), "kcp-08s4ns1hlsnc"},
	} {
		if tc.got != tc.want {
			t.Errorf("%s = %q, want %q", tc.name, tc.got, tc.want)
		}
	}
}

func TestHeldDigestIsReadBack(t *testing.T) {
	if got := HeldDigest(HeldMessage("ab12", "3 copies wait", []string{"digest: other"})); got != "ab12" {
		t.Errorf("digest = %q, want ab12", got)
	}
	if got := HeldDigest("something else"); got != "" {
		t.Errorf("digest of a foreign message = %q, want none", got)
	}
}
