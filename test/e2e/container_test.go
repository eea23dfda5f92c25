//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/test/framework"
)

const accountDirectory = "/var/run/secrets/kubernetes.io/serviceaccount"

// containerView is the environment and the files that a kubelet would give a container.
type containerView struct{ env, files map[string]string }

// awaitContainerView waits, as a kubelet does, until everything that a container refers to exists.
func awaitContainerView(down place, pod corev1.Pod, container corev1.Container) (view containerView) {
	down.t.Helper()
	framework.Eventually(down.t, "container "+container.Name+" of "+pod.Name+" could start", func() error {
		r := &podReader{down: down, pod: pod}
		view = containerView{env: r.environment(container), files: map[string]string{}}
		for _, mount := range container.VolumeMounts {
			for name, content := range r.volume(mount.Name) {
				view.files[path.Join(mount.MountPath, name)] = content
			}
		}
		return r.err
	})
	return view
}

// podReader follows a pod's references in the cluster, and collects those that lead nowhere.
type podReader struct {
	down place
	pod  corev1.Pod
	err  error
}

func (r *podReader) fail(err error) { r.err = errors.Join(r.err, err) }

func (r *podReader) environment(container corev1.Container) map[string]string {
	env := map[string]string{}
	for _, from := range container.EnvFrom {
		if from.SecretRef != nil {
			maps.Copy(env, r.secret(from.SecretRef.Name))
		} else {
			maps.Copy(env, r.configMap(from.ConfigMapRef.Name))
		}
	}
	for _, variable := range container.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
			env[variable.Name] = variable.Value
		case from.SecretKeyRef != nil:
			env[variable.Name] = r.key(r.secret(from.SecretKeyRef.Name), from.SecretKeyRef.Key)
		case from.ConfigMapKeyRef != nil:
			env[variable.Name] = r.key(r.configMap(from.ConfigMapKeyRef.Name), from.ConfigMapKeyRef.Key)
		default:
			env[variable.Name] = r.podField(from.FieldRef.FieldPath)
		}
	}
	return env
}

func (r *podReader) volume(name string) map[string]string {
	files := map[string]string{}
	for _, volume := range r.pod.Spec.Volumes {
		switch {
		case volume.Name != name:
		case volume.Secret != nil:
			r.project(files, r.secret(volume.Secret.SecretName), volume.Secret.Items)
		case volume.ConfigMap != nil:
			r.project(files, r.configMap(volume.ConfigMap.Name), volume.ConfigMap.Items)
		case volume.DownwardAPI != nil:
			for _, item := range volume.DownwardAPI.Items {
				files[item.Path] = r.podField(item.FieldRef.FieldPath)
			}
		case volume.Projected != nil:
			r.projectAll(files, volume.Projected.Sources)
		}
	}
	return files
}

func (r *podReader) projectAll(files map[string]string, sources []corev1.VolumeProjection) {
	for _, source := range sources {
		switch {
		case source.Secret != nil:
			r.project(files, r.secret(source.Secret.Name), source.Secret.Items)
		case source.ConfigMap != nil:
			r.project(files, r.configMap(source.ConfigMap.Name), source.ConfigMap.Items)
		default:
			r.down.t.Fatalf("pod %s gets something of the cluster's own: %+v", r.pod.Name, source)
		}
	}
}

func (r *podReader) project(files, data map[string]string, items []corev1.KeyToPath) {
	if len(items) == 0 {
		maps.Copy(files, data)
	}
	for _, item := range items {
		files[item.Path] = r.key(data, item.Key)
	}
}

func (r *podReader) key(data map[string]string, key string) string {
	if data[key] == "" {
		r.fail(fmt.Errorf("key %s is missing", key))
	}
	return data[key]
}

func (r *podReader) podField(fieldPath string) string {
	if key, ok := strings.CutPrefix(fieldPath, "metadata.annotations['"); ok {
		return r.pod.Annotations[strings.TrimSuffix(key, "']")]
	}
	return r.key(map[string]string{"metadata.name": r.pod.Name, "metadata.namespace": r.pod.Namespace}, fieldPath)
}

func (r *podReader) secret(name string) map[string]string {
	secret, err := r.down.client.Kube.CoreV1().Secrets(r.down.namespace).Get(r.down.t.Context(), name, metav1.GetOptions{})
	r.fail(err)
	data := map[string]string{}
	for key, value := range secret.Data {
		data[key] = string(value)
	}
	return data
}

func (r *podReader) configMap(name string) map[string]string {
	configMap, err := r.down.client.Kube.CoreV1().ConfigMaps(r.down.namespace).Get(r.down.t.Context(), name, metav1.GetOptions{})
	r.fail(err)
	return configMap.Data
}
