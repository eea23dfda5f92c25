//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/test/bench/report"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

const (
	// resolverHost is on loopback, where nothing else wants the resolver's fixed ports.
	resolverHost = "127.53.0.1"
	queries      = 5000
)

// TestResolver has one replica serve many workspaces, and asks it and CoreDNS in turn. Each takes three of its open files.
func TestResolver(t *testing.T) {
	dir, err := servers.NewRunDir("resolver")
	framework.Must(t, err)
	s, workspaces := &simulation{t: t, dir: dir, cluster: testrig.NewServer()}, 5**workspaceCount
	s.serve("to", s.cluster)
	for i := range workspaces {
		s.cluster.Put(kube.Key{Resource: kube.ConfigMaps, Namespace: testrig.OwnNamespace, Name: fmt.Sprint("kcp-dns-", i)}, fmt.Sprintf(
			`{metadata: {labels: {workload.kcp.io/resolver: bench}, annotations: {workload.kcp.io/dns-port: "%d"}}, data: {shop: kcp-%d}}`, 10000+2*i, i))
	}
	corefile := filepath.Join(dir, "Corefile")
	framework.Must(t, os.WriteFile(corefile, []byte(".:5300 {\nbind "+resolverHost+"\ncache 30\nhosts {\n10.96.0.10 db.kcp-0.svc.cluster.local\n}\n}\n"), 0o600))
	s.run("coredns", servers.Path("bin", "tools", "coredns", "coredns"), "-conf", corefile)
	resolver := s.run("resolver", framework.SyncerProgram(), "dns", "serve", "--name=bench", "--kubeconfig="+filepath.Join(dir, "to.kubeconfig"),
		"--listen-address="+resolverHost+":5353", "--upstream="+resolverHost+":5300")
	ask := func(who contender, workspace int) (time.Duration, error) {
		name, port := "db.shop", 10000+2*workspace
		if who == direct {
			name, port = "db.kcp-0", 5300
		}
		_, took, err := new(dns.Client).Exchange(new(dns.Msg).SetQuestion(name+".svc.cluster.local.", dns.TypeA), fmt.Sprint(resolverHost, ":", port))
		return took, err
	}
	framework.Eventually(t, "the last workspace is served", func() error { _, err := ask(ours, workspaces-1); return err })
	record := func(measure string, who contender, value float64) {
		results.Add(report.Subject{KCP: simulated, Measure: measure, Contender: string(who)}, value, report.Measured)
	}
	for range *rounds {
		times := map[contender][]float64{}
		for i := range 2 * queries {
			who := []contender{ours, direct}[i%2]
			took, err := ask(who, 0)
			framework.Must(t, err)
			times[who] = append(times[who], milliseconds(took))
			time.Sleep(time.Millisecond / 2)
		}
		for who, all := range times {
			record(queryTail, who, report.Percentile(all, 99))
		}
	}
	record(fmt.Sprint(workspaces, " workspaces: the resolver's peak memory, MiB"), ours, float64(s.usage(resolver).PeakMemory>>20))
}
