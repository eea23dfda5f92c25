//go:build e2e

package e2e

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/process"
)

// The one name outside the cluster that its DNS knows.
const dnsOutsideName, dnsOutsideAddress = "www.example.com.", "192.0.2.80"

// dnsStartClusterServer stands in for CoreDNS: it answers from the cluster's real Services and EndpointSlices.
func dnsStartClusterServer(t *testing.T, cluster *framework.Cluster) string {
	ports, err := process.FreePorts(1)
	framework.Must(t, err)
	address := "127.0.0.1:" + ports[0]
	packets, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", address)
	framework.Must(t, err)
	streams, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
	framework.Must(t, err)
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
		question := query.Question[0]
		for _, target := range dnsTargets(t.Context(), cluster.Kube, strings.ToLower(question.Name)) {
			reply.Rcode, reply.Answer = dns.RcodeSuccess, append(reply.Answer, target.record(question))
		}
		_ = w.WriteMsg(reply)
	})
	for _, server := range []*dns.Server{{PacketConn: packets, Handler: handler}, {Listener: streams, Handler: handler}} {
		go func() { _ = server.ActivateAndServe() }()
	}
	t.Cleanup(func() { _, _ = packets.Close(), streams.Close() })
	return address
}

// dnsTarget is a Service or one pod of a headless Service.
type dnsTarget struct {
	name, address string
	port          int32
}

func (d dnsTarget) record(question dns.Question) dns.RR {
	header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET}
	switch question.Qtype {
	case dns.TypeSRV:
		return &dns.SRV{Hdr: header, Port: uint16(d.port), Target: d.name}
	case dns.TypeAAAA:
		return &dns.AAAA{Hdr: header, AAAA: dnsAsIPv6(d.address).AsSlice()}
	}
	return &dns.A{Hdr: header, A: net.ParseIP(d.address)}
}

// dnsAsIPv6 gives each address a twin, since the test cluster has IPv4 only.
func dnsAsIPv6(address string) netip.Addr { return netip.MustParseAddr("2001:db8::" + address) }

func dnsTargets(ctx context.Context, cluster kubernetes.Interface, name string) (targets []dnsTarget) {
	if name == dnsOutsideName {
		return []dnsTarget{{address: dnsOutsideAddress}}
	}
	const zone = ".svc.cluster.local."
	parts := strings.Split(strings.TrimSuffix(name, zone), ".")
	if len(parts) < 2 || !strings.HasSuffix(name, zone) {
		return nil
	}
	service, err := cluster.CoreV1().Services(parts[len(parts)-1]).Get(ctx, parts[len(parts)-2], metav1.GetOptions{})
	if err != nil {
		return nil
	}
	own := dnsTarget{name: service.Name + "." + service.Namespace + zone, address: service.Spec.ClusterIP, port: service.Spec.Ports[0].Port}
	if own.address != corev1.ClusterIPNone {
		return []dnsTarget{own}
	}
	slices, _ := cluster.DiscoveryV1().EndpointSlices(service.Namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name})
	for _, slice := range slices.Items {
		for _, endpoint := range slice.Endpoints {
			if host := endpoint.Hostname; host != nil && (len(parts) != 3 || parts[0] == *host) {
				targets = append(targets, dnsTarget{name: *host + "." + own.name, address: endpoint.Addresses[0], port: own.port})
			}
		}
	}
	return targets
}
