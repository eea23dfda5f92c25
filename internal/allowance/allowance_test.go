package allowance_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/allowance"
	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/spec"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

func service(name string) kube.Key { return testrig.InShop(kube.Services, name) }

func setLimit(r *testrig.Rig, name, amount string) {
	r.KCP.Annotate(testrig.West, workload.AnnotationQuota, fmt.Sprintf(`{"default":{%q:%q}}`, name, amount))
	r.Pass(time.Minute)
}

func start(r *testrig.Rig) *health.Objects {
	var keeper *allowance.Keeper
	problems, policy := &health.Objects{}, &quota.Current{}
	r.Start(func(r *testrig.Rig) func(context.Context) {
		policy.Follow(r.Monitor.Current())
		keeper = allowance.New(allowance.Config{Sources: r.Sources, Cluster: r.Copies, Policy: policy})
		r.Monitor.Subscribe(func() {
			if policy.Follow(r.Monitor.Current()) {
				keeper.PolicyChanged()
			}
		})
		return keeper.Run
	}, func(r *testrig.Rig) func(context.Context) {
		return spec.New(spec.Config{
			Sources: r.Sources, Upstream: r.Upstream, Cluster: r.Copies, Problems: problems, Workers: 4, Quotas: spec.Quotas{Allowance: keeper},
			Settings: translate.Settings{Target: r.ID, TargetKey: r.ID.Key()}, Isolated: func(kube.Key) error { return nil },
		}).Run
	})
	return problems
}

func TestLoweredCountStopsNothingAndDeletionMakesRoom(t *testing.T) {
	testrig.OnBoth(t, func(r *testrig.Rig) {
		setLimit(r, "objects", "2")
		problems := start(r)
		require := func(when, copied, refused string) {
			r.Helper()
			for _, name := range []string{"a", "b", "c"} {
				told := problems.Problems()[service(name)].Message
				r.Require((r.Copy(service(name)) != nil) == strings.Contains(copied, name) && strings.Contains(told, "exceeded quota") == strings.Contains(refused, name),
					"%s, %s has a copy: %t, and is told %q", when, name, r.Copy(service(name)) != nil, told)
			}
		}
		for _, name := range []string{"c", "b", "a"} {
			r.KCP.Put(service(name), "spec: {type: ClusterIP}")
			r.Pass(time.Minute)
		}
		require("at the limit", "bc", "a")
		setLimit(r, "objects", "1")
		require("under a lower limit", "bc", "a")
		problems = start(r)
		require("after a restart", "bc", "a")
		setLimit(r, "objects", "2")
		r.KCP.Delete(service("c"))
		r.Pass(time.Minute)
		require("after a deletion", "ab", "")
	})
}

func TestOversizeSourceIsNotHeldInMemoryUntilItFits(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		large, value := testrig.InShop(kube.ConfigMaps, "large"), strings.Repeat("x", 20<<10)
		r.KCP.Put(large, "data: {value: "+value+"}")
		setLimit(r, "bytes", "16Ki")
		problems := start(r)
		cached, _ := r.Sources.Get(large)
		r.Require(cached.Raw("data") == nil && r.Copy(large) == nil, "it is cached whole, or has a copy")
		r.Require(strings.Contains(problems.Problems()[large].Message, "16Ki bytes"), "the tenant is told %v", problems.Problems())
		setLimit(r, "bytes", "1Mi")
		r.Require(r.Copy(large) != nil && strings.Contains(string(r.Copy(large).Raw("data")), value), "it has no whole copy: %v", problems.Problems())
	})
}

func TestKeptCopyCountsUntilItIsDeleted(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		setLimit(r, "objects", "1")
		r.KCP.Put(service("kept"), "{metadata: {annotations: {"+workload.AnnotationKeep+": 'true'}}, spec: {}}")
		start(r)
		r.KCP.Delete(service("kept"))
		r.Pass(time.Minute)
		r.KCP.Put(service("next"), "spec: {}")
		for range 2 {
			r.Pass(time.Minute)
			r.Require(r.Copy(service("kept")) != nil && r.Copy(service("next")) == nil, "the kept copy left room for another")
			start(r)
		}
		r.Cluster.Delete(r.CopyKey(service("kept")))
		r.Pass(time.Minute)
		r.Require(r.Copy(service("next")) != nil, "its deletion made no room")
	})
}

func TestKeptCopyCountsAfterARestartWhicheverListIsSlow(t *testing.T) {
	for _, slow := range []schema.GroupResource{kube.Claims, kube.Namespaces} {
		testrig.OnCurrent(t, func(r *testrig.Rig) {
			kept := testrig.InShop(kube.Claims, "kept")
			setLimit(r, "objects", "1")
			r.KCP.Put(kept, "{metadata: {annotations: {"+workload.AnnotationKeep+": 'true'}}, spec: {}}")
			start(r)
			r.KCP.Delete(kept)
			r.Pass(time.Minute)
			r.Stop()
			r.KCP.Put(service("next"), "spec: {}")
			r.Cluster.Block("list", slow)
			start(r)
			r.Cluster.Fail(nil)
			r.Pass(time.Minute)
			r.Require(r.Copy(kept) != nil && r.Copy(service("next")) == nil, "when %s come late, the kept copy leaves room for another", slow)
		})
	}
}

func TestOversizeAccountAndMetadataAreNotHeld(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		account, long := testrig.InShop(kube.ServiceAccounts, "large"), strings.Repeat("x", 5<<10)
		r.KCP.Put(account, fmt.Sprintf("{metadata: {annotations: {a.kcp.io/a: %[1]s, a.kcp.io/b: %[1]s, own: %[1]s}}, imagePullSecrets: [{name: %[1]s}]}", long))
		setLimit(r, "bytes", "16Ki")
		start(r)
		cached, _ := r.Sources.Get(account)
		r.Require(cached.Raw("imagePullSecrets") == nil && cached.Annotations["a.kcp.io/b"]+cached.Annotations["own"] == "", "too much of it is cached")
		setLimit(r, "bytes", "1Mi")
		cached, _ = r.Sources.Get(account)
		r.Require(cached.Raw("imagePullSecrets") != nil, "it was not read again")
	})
}

func TestRestartLetsNothingPastTheCountWhicheverListIsSlow(t *testing.T) {
	for name, block := range map[string]func(*testrig.Rig){
		"kcp's claims":           func(r *testrig.Rig) { r.KCP.Block("list", kube.Claims) },
		"the cluster's claims":   func(r *testrig.Rig) { r.Cluster.Block("list", kube.Claims) },
		"the cluster's Services": func(r *testrig.Rig) { r.Cluster.Block("list", kube.Services) },
	} {
		testrig.OnCurrent(t, func(r *testrig.Rig) {
			running, extra := testrig.InShop(kube.Claims, "data"), service("extra")
			r.KCP.Put(running, "spec: {}")
			setLimit(r, "objects", "1")
			start(r)
			r.Stop()
			r.KCP.Put(extra, "spec: {}")
			block(r)
			problems := start(r)
			r.KCP.Fail(nil)
			r.Cluster.Fail(nil)
			r.Pass(time.Minute)
			r.Require(r.Copy(extra) == nil && problems.Get(running).Reason == "", "when %s come late, the refusals are %v", name, problems.Problems())
		})
	}
}

func TestListThatKeepsFailingHoldsNewCopiesOnlyForAWhile(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		r.KCP.Put(service("web"), "spec: {}")
		r.KCP.Block("list", kube.Claims)
		setLimit(r, "objects", "5")
		start(r)
		r.Pass(time.Minute)
		r.Require(r.Copy(service("web")) != nil, "it has no copy")
	})
}
