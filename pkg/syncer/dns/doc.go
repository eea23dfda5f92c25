// Package dns lets a workspace's pods find its Services by their upstream
// names, although the namespaces are renamed downstream.
//
// Each workspace that runs pods gets a resolver of its own in the syncer's
// namespace. The Provisioner keeps its objects, among them a ConfigMap that maps
// upstream to downstream namespaces. The resolver, `syncer dns start`, follows
// that ConfigMap and translates between its pods and the cluster's DNS.
package dns
