// Package dns lets a workspace's pods find its Services by their upstream
// names, although the namespaces are renamed downstream.
//
// Each workspace that runs pods gets a Service in the syncer's namespace, whose address its pods
// ask, and a ConfigMap that maps upstream to downstream namespaces. The Provisioner keeps them.
// The Service leads to the workspace's own port of the target's shared resolver, `syncer dns serve`,
// which follows the ConfigMaps and translates between the pods and the cluster's DNS.
//
// Manifests from before the shared resolver may name an image that lacks it. Under
// those the Service leads to a pod of the workspace's own, `syncer dns start`.
package dns
