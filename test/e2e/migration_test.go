//go:build e2e

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
)

// TestMigrationFromTheStockSyncerAndBack takes the steps of docs/migration.md.
func TestMigrationFromTheStockSyncerAndBack(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		// The stock syncer's imports pass only against an export that was made from them.
		options := framework.TargetOptions{StockPlugin: true, APIExports: []string{}, Resources: []string{"deployments.apps", "services"}}
		s := prepareScene(t, env, sceneOptions{target: options, syncer: framework.SyncerOptions{Stock: true}})
		s.syncer.Start()
		s.target.AwaitCondition(workload.ConditionReady, corev1.ConditionTrue, "")
		s.tenant = env.NewWorkspace()
		s.tenant.StockPlugin("bind", "compute", env.Location.Path, "--apiexports="+env.Location.Path+":kubernetes", "--timeout=2m")
		up, down := s.up("default"), s.down("default")
		up.awaitAPI(deployments)
		up.create(deployments, deploymentYAML("web", 1))
		up.await(deployments, "web", "{.status.availableReplicas}", "1")
		stock, id, before := *s.target, s.target.SyncerID(), down.uids(deployments, pods)
		own := place{t, env.Cluster.Client, s.target.Namespace()}

		s.syncer.Kill()
		env.Register(framework.TargetOptions{Resources: options.Resources})
		own.require(deployments, id, "{.spec.replicas}", "1")
		// The proxies stay, since pods are told kcp's address.
		s.target.Manifest, s.syncer.Options.Stock = env.Register(framework.TargetOptions{Flags: []string{"--replicas=2"}}).Manifest, false
		s.syncer.Start()
		up.patch(deployments, "web", `{"spec":{"replicas":2}}`)
		up.await(deployments, "web", "{.status.availableReplicas} {.status.observedGeneration}", "2 2")
		own.await(deployments, id, "{.status.updatedReplicas} {.status.readyReplicas} {.status.replicas}", "2 2 2")
		own.await(deployments, s.target.DNSID(s.tenant.Cluster), "{.spec.template.spec.securityContext.runAsNonRoot} {.status.updatedReplicas}", "true 1")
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
