package hosts_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/hosts"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/internal/testrig/parts"
)

func ingressOf(workspace, name string) kube.Key {
	return kube.Key{Resource: kube.Ingresses, Cluster: workspace, Namespace: "shop", Name: name}
}

func onTwoWorkspaces(t *testing.T, test func(*testrig.Rig)) {
	testrig.OnV011(t, func(r *testrig.Rig) {
		r.KCP.Put(testrig.West, `status: {syncedResources: [{group: networking.k8s.io, resource: ingresses, versions: [v1], state: Accepted}]}`)
		r.KCP.Put(ingressOf("first", "").NamespaceKey(), "{}")
		r.KCP.Put(ingressOf("second", "").NamespaceKey(), "{}")
		test(r)
	})
}

func TestHostBelongsToItsFirstUserUntilThatLetsItGo(t *testing.T) {
	onTwoWorkspaces(t, func(r *testrig.Rig) {
		const rules = "spec: {rules: [{host: shop.test}]}"
		web, api, rival, problems := ingressOf("first", "web"), ingressOf("first", "api"), ingressOf("second", "web"), &health.Objects{}
		r.KCP.Put(web, rules)
		r.Start(parts.Spec(problems))
		r.Stop()
		r.KCP.Put(rival, rules)
		r.KCP.Put(api, rules)
		r.Start(parts.Spec(problems))
		r.Pass(time.Minute)
		told := problems.Problems()[rival].Message
		r.Require(r.Copy(api) != nil && r.Copy(rival) == nil, "the host is not the first workspace's alone: %v", problems.Problems())
		r.Require(strings.Contains(told, `another workspace uses the host "shop.test"`) && !strings.Contains(told, "first"), "the second is told %q", told)
		r.KCP.Delete(web)
		r.KCP.Delete(api)
		r.Pass(time.Minute)
		r.Require(r.Copy(rival) != nil, "the host was not freed: %v", problems.Problems())
	})
}

func TestHostIsHeldWhileItsCopyIsWritten(t *testing.T) {
	onTwoWorkspaces(t, func(r *testrig.Rig) {
		first, second := ingressOf("first", "web"), ingressOf("second", "web")
		r.KCP.Put(first, "spec: {rules: [{host: shop.test}]}")
		r.Start()
		book, source := &hosts.Book{Cluster: r.Copies}, r.KCP.Get(first)
		r.Require(book.Check(second, source, false) == nil && book.Check(first, source, true) == nil, "a dry run took the host")
		r.Require(errors.As(book.Check(second, source, true), new(hosts.Taken)), "two workspaces have the host")
		r.Pass(time.Minute)
		r.Require(book.Check(second, source, true) == nil, "a copy that was never written keeps the host")
		book.Release(second)
		r.Require(book.Check(first, source, true) == nil, "a copy that was refused keeps the host")
	})
}

func TestNoHostIsGivenBeforeTheCopiesAreListed(t *testing.T) {
	onTwoWorkspaces(t, func(r *testrig.Rig) {
		key := ingressOf("first", "web")
		r.KCP.Put(key, "spec: {rules: [{host: shop.test}]}")
		r.Cluster.Block("list", kube.Ingresses)
		r.Start()
		r.Require((&hosts.Book{Cluster: r.Copies}).Check(key, r.KCP.Get(key), true) != nil, "it was given")
	})
}
