package kcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/syncer/syncer/internal/cli/gatewayaddress"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// directExtension, on a kubeconfig's entry for a gateway, holds kcp's own kube.Trust. The plugin goes by that, so that it
// works while the gateway is down and never gives a syncer the gateway's address for kcp's.
const directExtension = "kcp-behind-gateway"

// bypassGateway points a configuration at kcp itself. It reports whether it led through a gateway.
func (c *Connection) bypassGateway(raw clientcmdapi.Config, config *rest.Config) bool {
	current := cmp.Or(raw.Contexts[cmp.Or(c.overrides.CurrentContext, raw.CurrentContext)], &clientcmdapi.Context{})
	cluster := cmp.Or(raw.Clusters[cmp.Or(c.overrides.Context.Cluster, current.Cluster)], &clientcmdapi.Cluster{})
	extension, found := cluster.Extensions[directExtension].(*runtime.Unknown)
	gateway, _, _ := strings.Cut(cluster.Server, "/clusters/")
	path, through := strings.CutPrefix(config.Host, gateway+"/")
	var direct kube.Trust
	if !found || !through || json.Unmarshal(extension.Raw, &direct) != nil || direct.Server == "" {
		return false
	}
	config.Host, config.ServerName, config.CAFile, config.CAData = direct.Server+"/"+path, direct.ServerName, "", []byte(direct.CA)
	return true
}

// UseGateway adds a context for the workspace that goes through a gateway, and makes it the current one. It returns the names of both contexts.
func (c *Connection) UseGateway(w *Workspace, gateway gatewayaddress.Address, name string) (before, after string, err error) {
	config, err := c.rules.GetStartingConfig()
	if err != nil {
		return "", "", err
	}
	before = cmp.Or(c.overrides.CurrentContext, config.CurrentContext)
	if config.Contexts[before] == nil {
		return "", "", errors.New("the kubeconfig has no context to start from; choose one with --context")
	}
	own := &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: w.Config.CAFile, CAData: w.Config.CAData}}
	if err := rest.LoadTLSFiles(own); err != nil {
		return "", "", err
	}
	direct, _ := json.Marshal(kube.Trust{Server: w.Server, ServerName: w.Config.ServerName, CA: string(own.CAData)}) // Strings always encode.
	after = cmp.Or(name, "gateway")
	if old := config.Clusters[after]; old != nil && old.Extensions[directExtension] == nil || old == nil && config.Contexts[after] != nil {
		return "", "", fmt.Errorf("the kubeconfig has another context or cluster named %s; choose a name with --name", after)
	}
	added := config.Contexts[before].DeepCopy()
	added.Cluster, added.AuthInfo = after, cmp.Or(c.overrides.Context.AuthInfo, added.AuthInfo)
	config.Contexts[after], config.CurrentContext = added, after
	config.Clusters[after] = &clientcmdapi.Cluster{
		Server: gateway.URL + "/clusters/" + w.Path, CertificateAuthorityData: []byte(gateway.CA),
		Extensions: map[string]runtime.Object{directExtension: &runtime.Unknown{Raw: direct}},
	}
	return before, after, clientcmd.ModifyConfig(c.rules, *config, false)
}

// OfferedGateway returns the gateway of a location that the workspace binds.
func (w *Workspace) OfferedGateway(ctx context.Context) (gatewayaddress.Address, bool, error) {
	bindings, err := w.Bindings().List(ctx)
	for _, binding := range bindings {
		// Any other provider's export could name one too, and would then get the tenant's token.
		if address, offered := gatewayaddress.Offered(binding.Annotations); offered && binding.Spec.Reference.Export.Name == workload.ExportName {
			return address, true, nil
		}
	}
	return gatewayaddress.Address{}, false, err
}
