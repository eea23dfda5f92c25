//go:build e2e

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

// gatewayChartAgreesWithItsManifest leaves running the chart to test/node.
func gatewayChartAgreesWithItsManifest(s *scene) {
	parse := func(text string) (objects []map[string]any) {
		for document := range strings.SplitSeq(text, "---\n") {
			var object map[string]any
			if framework.Must(s.t, yaml.Unmarshal([]byte(document), &object)); object != nil && object["kind"] != "ConfigMap" {
				objects = append(objects, object)
			}
		}
		return objects
	}
	manifest, err := os.ReadFile(servers.Path("deploy", "gateway", "gateway.yaml"))
	framework.Must(s.t, err)
	cluster, template := s.env.Cluster, []string{"template", "kcp-gateway", servers.Path("deploy", "gateway", "chart"), "--set=image=kcp-syncer"}
	_, err = cluster.TryHelm(template...)
	requireTexts(s.t, err.Error(), "set kcp.server")
	template = append(template, "--set=kcp.server=https://kcp.example.com,kcp.ca=PEM")
	want, got := parse(string(manifest)), parse(cluster.Helm(template...))
	for _, object := range want {
		if !containsEqual(got, object) {
			s.t.Errorf("the chart lacks this object of the manifest:\n%s", cmp.Diff(want, got))
		}
	}
	everything := cluster.Helm(append(template, "--set=tls.hasCA=true,frontProxySecret=front,service.annotations.a=b,extraArgs={-v=2},nodeSelector.a=b")...)
	requireTexts(s.t, cluster.Apply(everything, "--dry-run=server", "--output=yaml"), "--tls-ca-file=/tls/ca.crt", "secretName: front", "- -v=2")
}

func containsEqual(all []map[string]any, one map[string]any) bool {
	return slices.ContainsFunc(all, func(other map[string]any) bool { return cmp.Equal(one, other) })
}

// frontProxyMapsStreams needs a private kcp of v0.29 or later, behind a front proxy. The tenant changes nothing.
func frontProxyMapsStreams(s *scene, tenant *framework.Workspace) {
	token := filepath.Join(s.env.Dir, "impersonator.token")
	framework.Must(s.t, os.WriteFile(token, []byte(s.env.KCP.Admin.Token+"\r\n"), 0o600))
	gateway := s.env.StartGateway(2, "--front-proxy-ca-file="+s.env.KCP.FrontProxyCAFile(), "--front-proxy-token-file="+token)
	framework.Must(s.t, s.env.KCP.MapStreams(s.t.Context(), gateway.Replicas[1].URL, gateway.CAFile))
	s.syncer.Stop()
	target := s.env.Register(framework.TargetOptions{Resources: []string{"pods"}, Flags: gateway.SyncFlags()})
	target.StartSyncer(framework.SyncerOptions{})
	up := place{s.t, tenant.Client, "default"}
	up.awaitAPI(pods)
	up.create(pods, samePod)
	up.await(pods, "same", "{.status.phase}", "Running")
	awaitAnswer(s.t, tenant.Access, sameLog, servers.SimulatedLog)
	requireTexts(s.t, tenant.Kubectl("logs", "same"), servers.SimulatedLog)

	user, nobody := tenant.AsUser().Access, gateway.Through(1, tenant.Access)
	nobody.Token = ""
	requireTexts(s.t, ask(s.t, user, http.MethodGet, sameLog), "403 ")
	tenant.Apply(logReader)
	awaitAnswer(s.t, user, sameLog, servers.SimulatedLog)
	requireTexts(s.t, ask(s.t, user, http.MethodPost, "/api/v1/namespaces/default/pods/same/exec?command=id"), "403 ")
	requireTexts(s.t, ask(s.t, user, http.MethodGet, sameLog, "Impersonate-User", "admin"), "403 ")
	requireTexts(s.t, ask(s.t, nobody, http.MethodGet, sameLog, "X-Remote-User", "admin"), "401 ")
}
