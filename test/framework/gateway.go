package framework

import (
	"path/filepath"

	"github.com/syncer/syncer/test/framework/servers"
)

// StartGateway starts our gateway in front of the test's kcp.
func (e *Env) StartGateway(replicas int, flags ...string) *servers.Gateway {
	e.t.Helper()
	gateway, err := servers.NewGateway(servers.GatewayConfig{Dir: filepath.Join(e.Dir, e.Unique("gateway")), KCP: e.KCP.Admin, Replicas: replicas, Flags: flags})
	Must(e.t, err)
	e.t.Cleanup(gateway.Stop)
	Must(e.t, gateway.Start(e.t.Context()))
	return gateway
}
