//go:build e2e

package e2e

import (
	"testing"

	"github.com/syncer/syncer/test/framework"
)

// TestMigrationFromTheStockSyncerAndBack takes the steps of docs/migration.md.
func TestMigrationFromTheStockSyncerAndBack(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		s := newStockScene(t, env)
		up, down := s.up("default"), s.down("default")
		up.awaitAPI(deployments)
		up.create(deployments, deploymentYAML("web", 1))
		up.await(deployments, "web", "{.status.availableReplicas}", "1")
		stock, id, before := *s.target, s.target.SyncerID(), down.uids(deployments, pods)
		own := place{t, env.Cluster.Client, s.target.Namespace()}
		resolver := own.get(services, s.target.DNSID(s.tenant.Cluster))

		s.syncer.Kill()
		env.Register(framework.TargetOptions{Resources: []string{"deployments.apps", "services"}})
		own.require(deployments, id, "{.spec.replicas}", "1")
		// The proxies stay, since pods are told kcp's address.
		s.target.Manifest, s.syncer.Options.Stock = env.Register(framework.TargetOptions{Flags: []string{"--replicas=2"}}).Manifest, false
		s.syncer.Start()
		up.patch(deployments, "web", `{"spec":{"replicas":2}}`)
		up.await(deployments, "web", "{.status.availableReplicas} {.status.observedGeneration}", "2 2")
		own.await(deployments, id, "{.status.updatedReplicas} {.status.readyReplicas} {.status.replicas}", "2 2 2")
		own.await(services, resolver.GetName(), "{.metadata.uid} {.spec.selector.app}", string(resolver.GetUID())+" "+s.target.Resolver())
		down.requireSame(before, deployments, pods)

		s.syncer.Stop()
		env.Cluster.Kubectl("-n", own.namespace, "delete", "deployment,poddisruptionbudget", id, "--ignore-not-found", "--cascade=foreground")
		env.Cluster.Kubectl("apply", "-f", stock.ManifestFile)
		own.await(deployments, id, "{.status.readyReplicas}", "1")
		s.target.Manifest, s.syncer.Options.Stock = stock.Manifest, true
		s.syncer.Start()
		up.patch(deployments, "web", `{"spec":{"replicas":3}}`)
		up.await(deployments, "web", "{.status.availableReplicas}", "3")
		down.requireSame(before, deployments, pods)
		up.delete(deployments, "web")
		up.awaitGone(deployments, "web")
		framework.Must(t, down.lacks(deployments, "web")())
	})
}
