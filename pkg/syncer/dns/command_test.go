package dns

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/test/fakeapi"
)

func TestEveryBadSettingIsReported(t *testing.T) {
	t.Setenv("NAMESPACE", "")
	command := NewCommand()
	command.SilenceErrors = true
	command.SetArgs([]string{"start", "--upstream=nonsense", "--listen-address=5353", "--cluster-domain=a..b"})
	err := command.ExecuteContext(t.Context())
	for _, setting := range []string{"--configmap-name", "NAMESPACE", "--upstream", "--listen-address", "--cluster-domain"} {
		if err == nil || !strings.Contains(err.Error(), setting) {
			t.Errorf("%s is not named in: %v", setting, err)
		}
	}
}

func TestServersAndDomainComeFromResolvConf(t *testing.T) {
	o := options{configMap: "map", namespace: "ns", listenAddress: "127.0.0.1:0", resolvConf: filepath.Join(t.TempDir(), "resolv.conf")}
	must(t, os.WriteFile(o.resolvConf, []byte("search ns.svc.corp.test svc.corp.test corp.test node.example\nnameserver 127.0.0.1\nnameserver ::1\n"), 0o600))
	must(t, o.complete())
	if o.clusterDomain != "corp.test" || !slices.Equal(o.upstreams, []string{"127.0.0.1:53", "[::1]:53"}) || !slices.Equal(o.nodeDomains, []string{"node.example"}) {
		t.Errorf("domain %q, servers %q, the node's domains %q", o.clusterDomain, o.upstreams, o.nodeDomains)
	}
}

func TestResolverFollowsItsKubeconfig(t *testing.T) {
	o := options{
		configMap: "map", namespace: "syncer", listenAddress: "127.0.0.1:0",
		clusterDomain: workspaceDomain, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"),
	}
	pointAt := func(server *fakeapi.Server) {
		must(t, os.WriteFile(o.kubeconfig, []byte("{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}], "+
			"clusters: [{name: c, cluster: {server: '"+server.Config().Host+"'}}]}"), 0o600))
	}
	asked := func(server *fakeapi.Server) func() bool {
		return func() bool {
			return server.Count(func(r fakeapi.Request) bool { return r.Collection == configMapsPath }) > 0
		}
	}
	old, next := fakeapi.Start(t), fakeapi.Start(t)
	old.SetHook(func(fakeapi.Request) *apierrors.StatusError { return apierrors.NewUnauthorized("expired") })
	pointAt(old)
	fakeapi.Run(t, func(ctx context.Context) {
		if err := o.run(ctx); err != nil {
			t.Error(err)
		}
	})
	fakeapi.Eventually(t, "the first kubeconfig is used", asked(old))
	pointAt(next)
	fakeapi.Eventually(t, "the second kubeconfig is used", asked(next))
}
