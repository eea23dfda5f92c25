package translate

import (
	"path/filepath"

	"github.com/syncer/syncer/internal/kube"
)

// The volume has the stock syncer's name and shape, so adopting its
// Deployments does not roll them.
const (
	accessVolume = "kcp-api-access"
	accessPath   = "/var/run/secrets/kubernetes.io/serviceaccount"
)

const httpsPortVariable = "KUBERNETES_SERVICE_PORT_HTTPS"

// useWorkspaceAccount points pods at their workspace, with their workspace's
// token. No way of asking gets them one of the cluster's.
func useWorkspaceAccount(in Input, spec kube.Map, needs Needs) error {
	if !in.Env.AccountCopied {
		delete(spec, "serviceAccountName")
		delete(spec, "serviceAccount")
	}
	spec["automountServiceAccountToken"] = false

	token := CopyName(kube.Secrets, in.Env.TokenSecret)
	for _, source := range projections(spec) {
		if source["podCertificate"] != nil {
			return Refusal("a projected podCertificate would carry the physical cluster's identity: remove it")
		}
		if _, ok := source["serviceAccountToken"]; ok {
			source["secret"] = keyFiles(token, keyFile("token", text(child(source, "serviceAccountToken"), "path")))
			delete(source, "serviceAccountToken")
		}
	}
	mount := needs.mounts(in.Env.Automount)
	if mount && findItem(spec, "volumes", "name", accessVolume) == nil {
		appendItem(spec, "volumes", kube.Map{"name": accessVolume, "projected": kube.Map{
			"defaultMode": int64(0o644),
			"sources": []any{
				kube.Map{"secret": keyFiles(token, keyFile("token", "token"), keyFile("namespace", "namespace"))},
				kube.Map{"configMap": keyFiles(rootCACopy, keyFile("ca.crt", "ca.crt"))},
			},
		}})
	}
	for _, container := range containers(spec) {
		setDefaultEnv(container, "KUBERNETES_SERVICE_PORT", in.Settings.ServerPort)
		setDefaultEnv(container, httpsPortVariable, in.Settings.ServerPort)
		setDefaultEnv(container, "KUBERNETES_SERVICE_HOST", in.Settings.ServerHost)
	}
	if mount {
		mountToken(spec)
	}
	return nil
}

func mountToken(spec kube.Map) {
	for _, container := range containers(spec) {
		if !mountsAt(container, accessPath) {
			appendItem(container, "volumeMounts", kube.Map{"name": accessVolume, "mountPath": accessPath, "readOnly": true})
		}
	}
}

func keyFiles(name string, files ...any) kube.Map { return kube.Map{"name": name, "items": files} }

func keyFile(key, path string) kube.Map { return kube.Map{"key": key, "path": path} }

// setDefaultEnv lets a container's own value win, as it does over the kubelet's.
func setDefaultEnv(container kube.Map, name, value string) {
	if findItem(container, "env", "name", name) == nil {
		appendItem(container, "env", kube.Map{"name": name, "value": value})
	}
}

func mountsAt(container kube.Map, path string) bool {
	for _, mount := range items(container, "volumeMounts") {
		if filepath.Clean(text(mount, "mountPath")) == path {
			return true
		}
	}
	return false
}
