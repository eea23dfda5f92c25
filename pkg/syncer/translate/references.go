package translate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
)

// eachReference visits the places where a pod spec can name a Secret or a ConfigMap. holder is nil for one that is not used.
func eachReference(spec kube.Map, visit func(holder kube.Map, field string, resource schema.GroupResource)) {
	for _, secret := range items(spec, "imagePullSecrets") {
		visit(secret, "name", kube.Secrets)
	}
	for _, volume := range items(spec, "volumes") {
		visit(child(volume, "configMap"), "name", kube.ConfigMaps)
		for kind := range volume {
			visit(child(volume, kind), "secretName", kube.Secrets)
			visit(child(volume, kind, "secretRef"), "name", kube.Secrets)
			visit(child(volume, kind, "nodePublishSecretRef"), "name", kube.Secrets)
		}
	}
	for _, source := range projections(spec) {
		visit(child(source, "configMap"), "name", kube.ConfigMaps)
		visit(child(source, "secret"), "name", kube.Secrets)
	}
	for _, container := range containers(spec) {
		for _, env := range items(container, "env") {
			visit(child(env, "valueFrom", "configMapKeyRef"), "name", kube.ConfigMaps)
			visit(child(env, "valueFrom", "secretKeyRef"), "name", kube.Secrets)
		}
		for _, from := range items(container, "envFrom") {
			visit(child(from, "configMapRef"), "name", kube.ConfigMaps)
			visit(child(from, "secretRef"), "name", kube.Secrets)
		}
	}
}

// RequiredReferences returns the Secrets or the ConfigMaps that the pods of a source need, whose kind RunsPods.
func RequiredReferences(kind schema.GroupResource, source *kube.Object, wanted schema.GroupResource) (names []string) {
	spec := child(child(source.Content("status"), podPaths[kind]...), "spec")
	eachReference(spec, func(holder kube.Map, field string, resource schema.GroupResource) {
		if name := text(holder, field); name != "" && resource == wanted && holder["optional"] != true {
			names = append(names, name)
		}
	})
	if needs := needsOf(spec); wanted == kube.ConfigMaps && needs.mounts(true) {
		names = append(names, kube.RootCA)
	}
	slices.Sort(names)
	return names
}

// addAuthorities has pods trust the addresses at which they reach kcp. The workspace's own authority may be only that of the shards.
func addAuthorities(rootCA kube.Map, authorities []byte) {
	if data := child(rootCA, "data"); data != nil && len(authorities) > 0 {
		data[corev1.ServiceAccountRootCAKey] = string(kube.JoinCAs([]byte(text(data, corev1.ServiceAccountRootCAKey)), authorities))
	}
}
