// Package proxy is a TLS proxy on loopback that stands between a client and a
// Kubernetes-style API server. It records every request and injects faults.
//
//	fault := p.Add(proxy.Rule{
//		Match:  proxy.Match{Resource: "deployments", Writes: true},
//		Action: proxy.PlainNotFound(),
//	})
//	...
//	fault.Remove()
//	deletes := p.Requests(proxy.Match{Verb: "delete", Since: start})
//
// A rule acts on requests that arrive after it was added. Watches that are open
// already are reached by CutWatches, HoldWatches and Inject; connections by
// Refuse and HalfOpen.
//
// kcp advertises the URLs of its virtual workspaces in objects. The proxy
// rewrites them, so that traffic passes through it too.
package proxy
