package dns

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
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
	must(t, os.WriteFile(o.resolvConf, []byte("search ns.svc.corp.test svc.corp.test corp.test\nnameserver 127.0.0.1\nnameserver ::1\n"), 0o600))
	must(t, o.complete())
	if o.clusterDomain != "corp.test" || !slices.Equal(o.upstreams, []string{"127.0.0.1:53", "[::1]:53"}) {
		t.Errorf("domain %q, servers %q", o.clusterDomain, o.upstreams)
	}
}
