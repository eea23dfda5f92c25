package diagnose

// checkGateway says how to get logs and exec. Being without them is no fault.
func (w *Workspace) checkGateway() Finding {
	t := topic{check: "logs"}
	if w.Gateway.Err != nil {
		return t.is(Failed, "this context goes through a gateway that does not work: %v", w.Gateway.Err).
			advise("Your other contexts reach kcp without it. If its address or authority has changed:", w.plugin("connect"))
	}
	if w.Gateway.Value != "" {
		return t.is(OK, "this context goes through a gateway, for kubectl logs, exec and port-forward")
	}
	if w.OfferedGateway != "" {
		return t.is(Skipped, "for kubectl logs, exec and port-forward, go through %s with `%s`", w.OfferedGateway, w.plugin("connect"))
	}
	return t.is(Skipped, "kubectl logs, exec and port-forward need a gateway. The location's operator connects one with `sync --gateway`, "+
		"and can give you its address for `connect`")
}
