package dns

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	miekg "github.com/miekg/dns"

	"github.com/syncer/syncer/test/fakeapi"
)

// sharedRig runs `dns serve` on a loopback address of its own, since its ports are fixed.
type sharedRig struct {
	t       *testing.T
	cluster *fakeapi.Server
	host    string
	stop    func()
}

func newSharedRig(t *testing.T) *sharedRig {
	return &sharedRig{t: t, cluster: fakeapi.Start(t), host: fmt.Sprintf("127.%d.%d.1", 1+rand.IntN(250), rand.IntN(250))}
}

func (r *sharedRig) start(upstream string, linger time.Duration) {
	o := options{
		shared: westsResolver, namespace: "syncer", listenAddress: r.at(resolverPort), linger: linger,
		clusterDomain: workspaceDomain, upstreams: []string{upstream}, kubeconfig: filepath.Join(r.t.TempDir(), "kubeconfig"),
	}
	must(r.t, os.WriteFile(o.kubeconfig, []byte("{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}], "+
		"clusters: [{name: c, cluster: {server: '"+r.cluster.Config().Host+"'}}]}"), 0o600))
	r.stop = fakeapi.Run(r.t, func(ctx context.Context) {
		if err := o.runShared(ctx); err != nil {
			r.t.Error(err)
		}
	})
	fakeapi.Eventually(r.t, "the resolver is ready", func() bool {
		connection, err := net.Dial("tcp", o.listenAddress)
		return err == nil && connection.Close() == nil
	})
}

func (r *sharedRig) at(port int) string { return fmt.Sprint(r.host, ":", port) }

func (r *sharedRig) put(name string, port int, shop string) {
	r.cluster.Put(configMapsPath, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: syncer, labels: {%s: %s}, annotations: {%s: '%d'}}, data: {shop: %s}}",
		name, labelResolver, westsResolver, annotationPort, port, shop))
}

// db returns the address of a namespace's db as one port gives it, or else the failure.
func (r *sharedRig) db(port int, namespace string) string {
	reply, err := miekg.Exchange(new(miekg.Msg).SetQuestion("db."+namespace+".svc.cluster.local.", miekg.TypeA), r.at(port))
	switch {
	case err != nil:
		return err.Error()
	case len(reply.Answer) == 0:
		return summarize(reply)
	}
	return miekg.Field(reply.Answer[0], 1)
}

func TestEachPortAnswersForItsOwnWorkspace(t *testing.T) {
	r := newSharedRig(t)
	r.put("alice", 10000, "kcp-shop")
	r.put("bob", 10002, "kcp-other")
	r.start(startClusterDNS(t, "cluster.local"), 0)
	if got := fmt.Sprintln(r.db(10000, "shop"), r.db(10002, "shop"), r.db(10002, "kcp-shop")); got != "10.96.0.10 10.96.0.99 NXDOMAIN\n" {
		t.Errorf("as soon as it is ready it answers %s", got)
	}
	r.put("carol", 10000, "kcp-other")
	r.put("bob", 10004, "kcp-other")
	fakeapi.Eventually(t, "a workspace moves to another port", func() bool { return r.db(10004, "shop") == "10.96.0.99" })
	if got := r.db(10000, "shop"); got != "10.96.0.10" {
		t.Errorf("a second claim to a port made it answer %s", got)
	}
	r.cluster.Delete(configMapsPath, "bob")
	r.cluster.Delete(configMapsPath, "alice")
	fakeapi.Eventually(t, "a released port passes on", func() bool { return r.db(10000, "shop") == "10.96.0.99" })
	if got := r.db(10004, "shop"); got != "10.96.0.99" {
		t.Errorf("just after its ConfigMap was deleted, a port answers %s", got)
	}
}

func TestStoppedReplicaGoesOnAnswering(t *testing.T) {
	r := newSharedRig(t)
	r.put("alice", 10000, "kcp-shop")
	r.start(startClusterDNS(t, "cluster.local"), 3*time.Second)
	go r.stop()
	time.Sleep(100 * time.Millisecond)
	if got := r.db(10000, "shop"); got != "10.96.0.10" {
		t.Errorf("it answers %s", got)
	}
}

func TestWorkspaceWithHangingQueriesStarvesOnlyItself(t *testing.T) {
	r := newSharedRig(t)
	r.put("noisy", 10000, "kcp-hanging")
	r.put("quiet", 10002, "kcp-shop")
	record, _ := miekg.NewRR("db.kcp-shop.svc.cluster.local. 0 IN A 10.96.0.10")
	r.start(serveOnLoopback(t, miekg.HandlerFunc(func(w miekg.ResponseWriter, query *miekg.Msg) {
		if query.Question[0].Name == record.Header().Name {
			clusterDNS{record}.ServeDNS(w, query)
		}
	})), 0)
	var flood sync.WaitGroup
	var refused atomic.Bool
	defer flood.Wait()
	fakeapi.Eventually(t, "the noisy workspace is refused", func() bool {
		for range 50 {
			flood.Go(func() { refused.CompareAndSwap(false, r.db(10000, "shop") == "REFUSED") })
		}
		return refused.Load()
	})
	if got := r.db(10002, "shop"); got != "10.96.0.10" {
		t.Errorf("the quiet one gets %s", got)
	}
}

func TestCacheKeepsOnlyWhatIsStillTrue(t *testing.T) {
	for _, c := range []struct {
		rcode int
		ttl   uint32
		want  string
	}{
		{miekg.RcodeSuccess, 30, "[30 28 26 30]"}, {miekg.RcodeNameError, 3, "[3 1 3 1]"}, {miekg.RcodeSuccess, 0, "[0 0 0 0]"}, {miekg.RcodeServerFailure, 30, "[30 30 30 30]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			exchange := cached(func(context.Context, miekg.Question) (*miekg.Msg, error) {
				return &miekg.Msg{MsgHdr: miekg.MsgHdr{Rcode: c.rcode}, Ns: []miekg.RR{&miekg.SOA{Hdr: miekg.RR_Header{Name: "a.", Ttl: c.ttl}}}}, nil
			})
			var seen []uint32
			for range 4 {
				reply, _ := exchange(t.Context(), miekg.Question{Name: "a."})
				seen = append(seen, reply.Ns[0].Header().Ttl)
				reply.Ns[0].Header().Ttl = 99 // As a workspace's view changes records in place.
				time.Sleep(2 * time.Second)
			}
			if fmt.Sprint(seen) != c.want {
				t.Errorf("with code %d and a TTL of %d the TTLs were %v", c.rcode, c.ttl, seen)
			}
		})
	}
}
