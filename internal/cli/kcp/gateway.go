package kcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/syncer/syncer/internal/cli/gatewayaddress"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// directExtension, on a kubeconfig's entry for a gateway, says how to reach kcp itself. The plugin goes by that, so that it
// works while the gateway is down and never gives a syncer the gateway's address for kcp's.
const directExtension = "kcp-behind-gateway"

type directAccess struct {
	kube.Trust
	Insecure bool `json:"insecure,omitempty"`
}

// bypassGateway points a configuration at kcp itself. It returns the gateway that it led through, if any.
func (c *Connection) bypassGateway(raw clientcmdapi.Config, config *rest.Config) (through gatewayaddress.Address) {
	current := cmp.Or(raw.Contexts[cmp.Or(c.overrides.CurrentContext, raw.CurrentContext)], &clientcmdapi.Context{})
	cluster := cmp.Or(raw.Clusters[cmp.Or(c.overrides.Context.Cluster, current.Cluster)], &clientcmdapi.Cluster{})
	extension, found := cluster.Extensions[directExtension].(*runtime.Unknown)
	gateway, _, _ := strings.Cut(cluster.Server, "/clusters/")
	path, below := strings.CutPrefix(config.Host, gateway+"/")
	var direct directAccess
	// `kubectl ws ~` puts kcp's own address into the entry.
	if !found || !below || json.Unmarshal(extension.Raw, &direct) != nil || direct.Server == "" || direct.Server == gateway {
		return through
	}
	through = gatewayaddress.Address{URL: gateway, CA: string(config.CAData)}
	config.Host, config.ServerName, config.Insecure = direct.Server+"/"+path, direct.ServerName, direct.Insecure
	config.CAFile, config.CAData = "", []byte(direct.CA)
	return through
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
	trust := kube.Trust{Server: w.Server, ServerName: w.Config.ServerName, CA: string(own.CAData)}
	direct, _ := json.Marshal(directAccess{Trust: trust, Insecure: w.Config.Insecure}) // Strings always encode.
	if gateway.CA != "" {
		gateway.CA = string(kube.JoinCAs([]byte(gateway.CA), own.CAData)) // kcp names its own address for some things.
	}
	after = cmp.Or(name, "gateway")
	if old := config.Clusters[after]; old != nil && old.Extensions[directExtension] == nil || old == nil && config.Contexts[after] != nil {
		return "", "", fmt.Errorf("the kubeconfig has another context or cluster named %s; choose a name with --name", after)
	}
	added := config.Contexts[before].DeepCopy()
	proxyURL := cmp.Or(config.Clusters[added.Cluster], &clientcmdapi.Cluster{}).ProxyURL
	added.Cluster, added.AuthInfo = after, cmp.Or(c.overrides.Context.AuthInfo, added.AuthInfo)
	config.Contexts[after], config.CurrentContext = added, after
	config.Clusters[after] = &clientcmdapi.Cluster{
		Server: gateway.URL + "/clusters/" + w.Path, CertificateAuthorityData: []byte(gateway.CA), ProxyURL: proxyURL,
		Extensions: map[string]runtime.Object{directExtension: &runtime.Unknown{Raw: direct}},
	}
	return before, after, clientcmd.ModifyConfig(c.rules, *config, false)
}

// OfferedGateway returns the gateway of the location that the workspace binds, and that location. Both are empty if there is none.
func (w *Workspace) OfferedGateway(ctx context.Context) (gateway gatewayaddress.Address, location string, err error) {
	bindings, err := w.Bindings().List(ctx)
	for _, binding := range bindings {
		export := binding.Spec.Reference.Export
		if export.Name != workload.ExportName {
			continue
		}
		offered, found := gatewayaddress.Offered(binding.Annotations)
		if !found {
			offered, found = w.gatewayOfExport(ctx, cmp.Or(export.Path, w.Path))
		}
		if !found {
			continue
		}
		// Whichever we chose would get the tenant's token.
		if location != "" && offered != gateway {
			return gatewayaddress.Address{}, "", fmt.Errorf("%s offers %s, and %s offers %s", location, gateway.URL, export.Path, offered.URL)
		}
		gateway, location = offered, cmp.Or(export.Path, w.Path)
	}
	return gateway, location, err
}

// gatewayOfExport is for a location on another shard, from which kcp copies no annotation. Few tenants may read the export.
func (w *Workspace) gatewayOfExport(ctx context.Context, path string) (gatewayaddress.Address, bool) {
	location, err := w.At(w.Server + "/clusters/" + url.PathEscape(path))
	if err != nil {
		return gatewayaddress.Address{}, false
	}
	export, err := location.Exports().Get(ctx, workload.ExportName)
	if err != nil {
		return gatewayaddress.Address{}, false
	}
	return gatewayaddress.Offered(export.Annotations)
}
