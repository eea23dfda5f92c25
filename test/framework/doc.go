// Package framework runs end-to-end tests against real kcp servers and a real
// Kubernetes control plane. A whole test, which runs on both generations of kcp:
//
//	func TestConfigMapSurvivesAnOutage(t *testing.T) {
//		framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
//			target := env.Register(framework.TargetOptions{})
//			syncer := target.StartSyncer(framework.SyncerOptions{})
//			tenant := env.NewTenant()
//
//			outage := syncer.Downstream.Add(proxy.Rule{
//				Match:  proxy.Match{Resource: "configmaps", Writes: true},
//				Action: proxy.Status(503),
//				Times:  3,
//			})
//			tenant.Kubectl("create", "configmap", "settings", "--from-literal=colour=blue")
//
//			copies := env.Cluster.Kube.CoreV1().ConfigMaps(target.DownstreamNamespace(tenant, "default"))
//			framework.Eventually(t, "the copy exists", func() error {
//				_, err := copies.Get(t.Context(), "settings", metav1.GetOptions{})
//				return err
//			})
//			if outage.Hits() != 3 {
//				t.Errorf("%d writes failed, want 3", outage.Hits())
//			}
//		})
//	}
//
// A test whose subject is the same on either generation uses OnAnyKCP instead.
//
// Tests run in parallel and share one kcp of each generation and one cluster,
// which start when first needed. Each test has its own workspaces, syncers and
// proxies. Anything cluster-wide downstream needs a name of its own (see
// Env.Unique and Env.UniqueGroup); a test that stops or breaks a server asks for
// PrivateKCP or PrivateCluster. Methods without "Try" in their name fail the
// test on an error.
//
// Logs, manifests and each proxy's requests are kept under .test/. To spare
// repeated runs the start of the servers, leave `make servers` running and set
// TEST_SERVERS to the file that it names.
package framework
