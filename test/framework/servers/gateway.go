package servers

import (
	"context"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/syncer/syncer/test/framework/pki"
	"github.com/syncer/syncer/test/framework/process"
)

// Gateway is our own. Its replicas have an address each, and no load balancer.
type Gateway struct {
	Replicas []*GatewayReplica
	// Authority is in CAFile too.
	Authority *pki.Authority
	CAFile    string
	host      string
}

// GatewayReplica is one process.
type GatewayReplica struct {
	*Server
	URL, HealthURL, Log string
}

// GatewayConfig describes a gateway.
type GatewayConfig struct {
	Dir      string
	KCP      Access
	Replicas int
	Flags    []string
}

// NewGateway writes a gateway's files and chooses its addresses, for its Start.
func NewGateway(config GatewayConfig) (*Gateway, error) {
	file := func(name string) string { return filepath.Join(config.Dir, name) }
	authority, err := pki.NewAuthority()
	if err != nil {
		return nil, err
	}
	ports, err := process.FreePorts(2 * config.Replicas)
	if err != nil {
		return nil, err
	}
	// Whatever reaches kcp reaches the gateway, since they share an address.
	kcp, err := url.Parse(config.KCP.URL)
	if err != nil {
		return nil, err
	}
	g, serving := &Gateway{Authority: authority, CAFile: file("ca.crt"), host: kcp.Hostname()}, ports[:config.Replicas]
	for i, port := range serving {
		address, health := g.host+":"+port, loopback+":"+ports[config.Replicas+i]
		replica := &GatewayReplica{URL: "https://" + address, HealthURL: "http://" + health, Log: file("gateway-" + port + ".log")}
		replica.Server = &Server{ready: Access{URL: replica.HealthURL}.answers("/readyz"), config: process.Config{
			Path: Path("bin", "syncer"), Log: replica.Log, Env: []string{"GOGC=100"},
			Args: slices.Concat([]string{
				"gateway", "--kcp-server=" + config.KCP.URL, "--kcp-ca-file=" + file("kcp-ca.crt"),
				"--tls-cert-file=" + file("tls.crt"), "--tls-key-file=" + file("tls.key"), "--tls-ca-file=" + g.CAFile,
				"--listen-address=" + address, "--health-address=" + health, "--peers=" + g.host + ":" + strings.Join(serving, ","+g.host+":"),
			}, config.Flags),
		}}
		g.Replicas = append(g.Replicas, replica)
	}
	if err := writeFiles(config.Dir, map[string][]byte{"ca.crt": authority.PEM, "kcp-ca.crt": config.KCP.CA}); err != nil {
		return nil, err
	}
	_, err = g.NewCertificate()
	return g, err
}

// NewCertificate replaces the gateway's, and returns it.
func (g *Gateway) NewCertificate() ([]byte, error) {
	pair, err := g.Authority.ServerAt(g.host)
	if err != nil {
		return nil, err
	}
	return pair.Certificate, writeFiles(filepath.Dir(g.CAFile), map[string][]byte{"tls.crt": pair.Certificate, "tls.key": pair.Key})
}

// Start starts every stopped replica.
func (g *Gateway) Start(ctx context.Context) error {
	for _, replica := range g.Replicas {
		if err := replica.Start(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Stop kills every replica.
func (g *Gateway) Stop() {
	for _, replica := range g.Replicas {
		replica.Stop()
	}
}

// SyncFlags connect a target to the first replica.
func (g *Gateway) SyncFlags() []string {
	return []string{"--gateway=" + g.Replicas[0].URL, "--gateway-ca-file=" + g.CAFile}
}

// Through returns the same workspace and credentials, by way of a replica.
func (g *Gateway) Through(replica int, direct Access) Access {
	_, workspace, _ := strings.Cut(direct.URL, "/clusters/")
	return Access{URL: g.Replicas[replica].URL + "/clusters/" + workspace, CA: g.Authority.PEM, Token: direct.Token}
}
