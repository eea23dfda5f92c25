// Package launch runs a syncer as a local process, the way its pod would run:
// with the arguments, environment, kcp kubeconfig and ServiceAccount of the
// manifest that `workload sync` wrote.
package launch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Manifest is a parsed syncer manifest.
type Manifest struct {
	Objects    []*unstructured.Unstructured
	Deployment appsv1.Deployment
	// Kubeconfig is how the syncer reaches kcp.
	Kubeconfig *clientcmdapi.Config
}

// ParseManifest reads the output of `workload sync`, ours or the stock one.
func ParseManifest(data []byte) (*Manifest, error) {
	m := &Manifest{}
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(data), 4096)
	for {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil && object.Object != nil {
			err = m.add(object)
		}
		if err != nil {
			return nil, fmt.Errorf("reading the manifest: %w", err)
		}
	}
	if len(m.Deployment.Spec.Template.Spec.Containers) == 0 || m.Kubeconfig == nil {
		return nil, errors.New("the manifest lacks the syncer's Deployment or its kubeconfig Secret")
	}
	return m, nil
}

func (m *Manifest) add(object *unstructured.Unstructured) (err error) {
	m.Objects = append(m.Objects, object)
	switch object.GetKind() {
	case "Deployment":
		return runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &m.Deployment)
	case "Secret":
		var secret corev1.Secret
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &secret); err != nil {
			return err
		}
		if data := append(secret.Data["kubeconfig"], secret.StringData["kubeconfig"]...); len(data) > 0 {
			m.Kubeconfig, err = clientcmd.Load(data)
		}
	}
	return err
}

// Token returns a token of the pod's ServiceAccount, once the manifest is applied.
func (m *Manifest) Token(ctx context.Context, cluster kubernetes.Interface) (string, error) {
	account := m.Deployment.Spec.Template.Spec.ServiceAccountName
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(7 * 24 * 3600))}}
	request, err := cluster.CoreV1().ServiceAccounts(m.Deployment.Namespace).CreateToken(ctx, account, request, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("requesting a token for ServiceAccount %s: %w", account, err)
	}
	return request.Status.Token, nil
}

// Pod holds what a kubelet would decide.
type Pod struct {
	Name string
	// UpstreamKubeconfig stands for the mounted Secret, and DownstreamKubeconfig
	// for the in-cluster configuration.
	UpstreamKubeconfig, DownstreamKubeconfig string
}

// Args returns the container's arguments, pointed at the pod's files.
func (m *Manifest) Args(pod Pod) []string {
	var args []string
	for _, arg := range m.container().Args {
		if strings.HasPrefix(arg, "--from-kubeconfig=") {
			arg = "--from-kubeconfig=" + pod.UpstreamKubeconfig
		}
		args = append(args, arg)
	}
	return append(args, "--to-kubeconfig="+pod.DownstreamKubeconfig)
}

// Env returns the container's environment.
func (m *Manifest) Env(pod Pod) []string {
	fields := map[string]string{"metadata.name": pod.Name, "metadata.namespace": m.Deployment.Namespace}
	// The stock manifest has no POD_NAME; there the host name serves, which local processes share.
	env := []string{"POD_NAME=" + pod.Name}
	for _, variable := range m.container().Env {
		if from := variable.ValueFrom; from != nil && from.FieldRef != nil {
			variable.Value = fields[from.FieldRef.FieldPath]
		}
		env = append(env, variable.Name+"="+variable.Value)
	}
	return env
}

func (m *Manifest) container() corev1.Container { return m.Deployment.Spec.Template.Spec.Containers[0] }
