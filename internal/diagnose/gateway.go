package diagnose

import "github.com/syncer/syncer/internal/cli/gatewayaddress"

// checkGateway says how to get logs and exec. Being without them is no fault.
func (w *Workspace) checkGateway() Finding {
	t := topic{check: "logs"}
	if w.ThroughGateway {
		return t.is(OK, "this context goes through a gateway, for kubectl logs, exec and port-forward")
	}
	for _, binding := range w.Bindings.Value {
		if gateway, offered := gatewayaddress.Offered(binding.Annotations); offered {
			return t.is(Skipped, "for kubectl logs, exec and port-forward, go through %s with `%s`", gateway.URL, w.plugin("connect"))
		}
	}
	return t.is(Skipped, "kubectl logs, exec and port-forward need a gateway, which the location's operator connects with `sync --gateway`")
}
