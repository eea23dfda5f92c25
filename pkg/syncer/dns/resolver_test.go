package dns

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	miekg "github.com/miekg/dns"

	"github.com/syncer/syncer/test/fakeapi"
)

const clusterZone = `
db.kcp-shop.svc.DOMAIN. 5 IN A 10.96.0.10
db.kcp-shop.svc.DOMAIN. 5 IN AAAA fd00::10
db-0.peers.kcp-shop.svc.DOMAIN. 5 IN A 10.1.0.1
peers.kcp-shop.svc.DOMAIN. 5 IN A 10.1.0.1
peers.kcp-shop.svc.DOMAIN. 5 IN A 10.1.0.2
_sql._tcp.peers.kcp-shop.svc.DOMAIN. 5 IN SRV 0 50 5432 db-0.peers.kcp-shop.svc.DOMAIN.
10-1-0-1.kcp-shop.pod.DOMAIN. 5 IN A 10.1.0.1
alias.kcp-home.svc.DOMAIN. 5 IN CNAME db.shop.svc.cluster.local.
outside.kcp-home.svc.DOMAIN. 5 IN CNAME www.example.com.
neighbour.kcp-home.svc.DOMAIN. 5 IN CNAME db.kcp-other.svc.DOMAIN.
loop.kcp-home.svc.DOMAIN. 5 IN CNAME loop.default.svc.cluster.local.
db.kcp-other.svc.DOMAIN. 5 IN A 10.96.0.99
db.kcp-other.svc.clusterset.local. 5 IN A 10.96.0.99
kubernetes.default.svc.DOMAIN. 5 IN A 10.96.0.1
kube-dns.kube-system.svc.DOMAIN. 5 IN A 10.96.0.2
10.0.96.10.in-addr.arpa. 5 IN PTR db.kcp-shop.svc.DOMAIN.
99.0.96.10.in-addr.arpa. 5 IN PTR db.kcp-other.svc.DOMAIN.
www.example.com. 5 IN A 192.0.2.1
api.example.com. 5 IN CNAME kubernetes.default.svc.DOMAIN.
`

const manyPods = 200

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serveOnLoopback(t *testing.T, handler miekg.Handler) string {
	t.Helper()
	open, err := listen(t.Context(), "127.0.0.1:0")
	must(t, err)
	fakeapi.Run(t, func(ctx context.Context) {
		if err := open.serve(ctx, handler); err != nil {
			t.Error(err)
		}
	})
	return open.tcp.Addr().String()
}

// clusterDNS answers as CoreDNS does: it follows aliases, leaves out one into its own zone that leads nowhere, and adds the addresses of SRV targets.
type clusterDNS []miekg.RR

func startClusterDNS(t *testing.T, domain string) string {
	lines := strings.Split(strings.TrimSpace(clusterZone), "\n")
	for i := range manyPods {
		lines = append(lines, fmt.Sprintf("many.kcp-shop.svc.DOMAIN. 5 IN A 10.2.0.%d", i))
	}
	var records clusterDNS
	for _, line := range lines {
		record, err := miekg.NewRR(strings.ReplaceAll(line, "DOMAIN", domain))
		must(t, err)
		records = append(records, record)
	}
	return serveOnLoopback(t, records)
}

func (c clusterDNS) lookup(name string, kind uint16) (found []miekg.RR) {
	for _, record := range c {
		if header := record.Header(); strings.EqualFold(header.Name, name) {
			if alias, ok := record.(*miekg.CNAME); ok {
				return append([]miekg.RR{alias}, c.lookup(alias.Target, kind)...)
			} else if header.Rrtype == kind {
				found = append(found, record)
			}
		}
	}
	return found
}

func (c clusterDNS) ServeDNS(w miekg.ResponseWriter, query *miekg.Msg) {
	reply := new(miekg.Msg).SetReply(query)
	if reply.Answer = c.lookup(query.Question[0].Name, query.Question[0].Qtype); len(reply.Answer) == 0 {
		reply.Rcode = miekg.RcodeNameError
	} else if alias, ok := reply.Answer[0].(*miekg.CNAME); ok && len(reply.Answer) == 1 &&
		strings.HasSuffix(alias.Target, ".cluster.local.") && query.Question[0].Qtype != miekg.TypeCNAME {
		reply.Answer = nil
	} else if service, ok := reply.Answer[0].(*miekg.SRV); ok {
		reply.Extra = c.lookup(service.Target, miekg.TypeA)
	}
	if w.LocalAddr().Network() == "udp" {
		reply.Truncate(udpSize)
	}
	_ = w.WriteMsg(reply.Copy())
}

func startResolver(t *testing.T, current *names, upstreams ...string) string {
	r := &resolver{exchange: (&forwarder{servers: upstreams}).exchange}
	r.names.Store(current)
	return serveOnLoopback(t, (&handler{resolver: r}).bind(t.Context()))
}

func shopNames(domain string) *names {
	current := newNames(domain, map[string]string{"shop": "kcp-shop", "default": "kcp-home"})
	current.loaded = true
	return current
}

func query(t *testing.T, network, server, question string) *miekg.Msg {
	t.Helper()
	kind, name, _ := strings.Cut(question, " ")
	reply, _, err := (&miekg.Client{Net: network}).Exchange(new(miekg.Msg).SetQuestion(name, miekg.StringToType[kind]), server)
	must(t, err)
	return reply
}

// summarize returns the response code and then each record, without its TTL and class.
func summarize(reply *miekg.Msg) string {
	parts := []string{miekg.RcodeToString[reply.Rcode]}
	for _, record := range slices.Concat(reply.Answer, reply.Extra) {
		parts = append(parts, strings.Join(slices.Delete(strings.Fields(record.String()), 1, 3), " "))
	}
	return strings.Join(parts, "; ")
}

func TestAnswers(t *testing.T) {
	answers := map[string]string{
		"A db.shop.svc.cluster.local.":         "NOERROR; db.shop.svc.cluster.local. A 10.96.0.10",
		"A DB.Shop.svc.Cluster.local.":         "NOERROR; DB.Shop.svc.Cluster.local. A 10.96.0.10",
		"AAAA db.shop.svc.cluster.local.":      "NOERROR; db.shop.svc.cluster.local. AAAA fd00::10",
		"A db.kcp-shop.svc.cluster.local.":     "NOERROR; db.kcp-shop.svc.cluster.local. A 10.96.0.10",
		"A db-0.peers.shop.svc.cluster.local.": "NOERROR; db-0.peers.shop.svc.cluster.local. A 10.1.0.1",
		"A 10-1-0-1.shop.pod.cluster.local.":   "NOERROR; 10-1-0-1.shop.pod.cluster.local. A 10.1.0.1",
		"A peers.shop.svc.cluster.local.":      "NOERROR; peers.shop.svc.cluster.local. A 10.1.0.1; peers.shop.svc.cluster.local. A 10.1.0.2",
		"SRV _sql._tcp.peers.shop.svc.cluster.local.": "NOERROR; _sql._tcp.peers.shop.svc.cluster.local. SRV 0 50 5432 db-0.peers.shop.svc.cluster.local.; " +
			"db-0.peers.shop.svc.cluster.local. A 10.1.0.1",
		"A alias.default.svc.cluster.local.":     "NOERROR; alias.default.svc.cluster.local. CNAME db.shop.svc.cluster.local.; db.shop.svc.cluster.local. A 10.96.0.10",
		"CNAME alias.default.svc.cluster.local.": "NOERROR; alias.default.svc.cluster.local. CNAME db.shop.svc.cluster.local.",
		"A outside.default.svc.cluster.local.":   "NOERROR; outside.default.svc.cluster.local. CNAME www.example.com.; www.example.com. A 192.0.2.1",
		"PTR 10.0.96.10.in-addr.arpa.":           "NOERROR; 10.0.96.10.in-addr.arpa. PTR db.shop.svc.cluster.local.",
		"A www.example.com.":                     "NOERROR; www.example.com. A 192.0.2.1",
		"A missing.shop.svc.cluster.local.":      "NXDOMAIN",
		"A www.example.com.svc.cluster.local.":   "NXDOMAIN",
		"A svc.cluster.local.":                   "NOERROR",
		"A loop.default.svc.cluster.local.":      "SERVFAIL",
		"AXFR cluster.local.":                    "REFUSED",
	}
	for _, domain := range []string{"cluster.local", "k8s.corp.test"} {
		server := startResolver(t, shopNames(domain), startClusterDNS(t, domain))
		for question, want := range answers {
			for _, network := range []string{"udp", "tcp"} {
				if got := summarize(query(t, network, server, question)); got != want {
					t.Errorf("%s over %s in %s:\n got %s\nwant %s", question, network, domain, got, want)
				}
			}
		}
	}
}

func TestOnlyTheWorkspacesOwnNamesResolve(t *testing.T) {
	for _, domain := range []string{"cluster.local", "k8s.corp.test"} {
		server := startResolver(t, shopNames(domain), startClusterDNS(t, domain))
		for _, question := range []string{
			"A db.kcp-other.svc.cluster.local.", "A db.KCP-other.svc." + domain + ".", "A db.kcp-other.svc.clusterset.local.",
			"A neighbour.default.svc.cluster.local.", "PTR 99.0.96.10.in-addr.arpa.",
			"A kubernetes.default.svc.cluster.local.", "A kubernetes.default.svc." + domain + ".", "A api.example.com.",
			"A kube-dns.kube-system.svc.cluster.local.",
		} {
			got := summarize(query(t, "udp", server, question))
			if !strings.HasPrefix(got, "NXDOMAIN") || strings.Contains(got, " A ") || strings.Contains(got, " PTR ") {
				t.Errorf("%s in %s: %s", question, domain, got)
			}
		}
	}
}

func TestLargeAnswerIsTruncatedOverUDPAndWholeOverTCP(t *testing.T) {
	server := startResolver(t, shopNames(workspaceDomain), startClusterDNS(t, "cluster.local"))
	const question = "A many.shop.svc.cluster.local."
	if reply := query(t, "udp", server, question); !reply.Truncated {
		t.Errorf("%d records over UDP, and not marked as truncated", len(reply.Answer))
	}
	if reply := query(t, "tcp", server, question); len(reply.Answer) != manyPods {
		t.Errorf("%d records over TCP, want %d", len(reply.Answer), manyPods)
	}
}

func TestUnknownNamespacesAreNoProofOfAbsence(t *testing.T) {
	server := startResolver(t, newNames(workspaceDomain, nil), startClusterDNS(t, "cluster.local"))
	if got := summarize(query(t, "udp", server, "A db.shop.svc.cluster.local.")); got != "SERVFAIL" {
		t.Errorf("before the namespaces are known: %s", got)
	}
	if reply := query(t, "udp", server, "A www.example.com."); len(reply.Answer) != 1 {
		t.Errorf("an external name: %s", summarize(reply))
	}
}

func TestSecondUpstreamStandsInForABrokenOne(t *testing.T) {
	broken := serveOnLoopback(t, miekg.HandlerFunc(func(w miekg.ResponseWriter, _ *miekg.Msg) { _, _ = w.Write([]byte("bad")) }))
	server := startResolver(t, shopNames(workspaceDomain), broken, startClusterDNS(t, "cluster.local"))
	if reply := query(t, "udp", server, "A db.shop.svc.cluster.local."); len(reply.Answer) != 1 {
		t.Errorf("got %s", summarize(reply))
	}
}

func TestNamesThatTheClusterDNSDoesNotGive(t *testing.T) {
	current := shopNames("cluster.local")
	current.api = netip.MustParseAddr("10.96.0.53")
	r := &resolver{
		exchange:    (&forwarder{servers: []string{startClusterDNS(t, "cluster.local")}}).exchange,
		nodeDomains: []string{"empty.example", "example.com", "svc.cluster.local"},
	}
	r.names.Store(current)
	server := serveOnLoopback(t, (&handler{resolver: r}).bind(t.Context()))
	for question, want := range map[string]string{
		"A kubernetes.default.svc.cluster.local.":    "NOERROR; kubernetes.default.svc.cluster.local. A 10.96.0.53",
		"AAAA kubernetes.default.svc.cluster.local.": "NOERROR",
		// The last of a pod's search domains stands for the node's too.
		"A www.cluster.local.":          "NOERROR; www.cluster.local. CNAME www.example.com.; www.example.com. A 192.0.2.1",
		"A www.shop.svc.cluster.local.": "NXDOMAIN",
		"A db.kcp-other.cluster.local.": "NXDOMAIN",
	} {
		if got := summarize(query(t, "udp", server, question)); got != want {
			t.Errorf("%s: got %q, want %q", question, got, want)
		}
	}
}
