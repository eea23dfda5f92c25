package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/syncer/syncer/pkg/apis/workload"
)

func tokenSecretName(id workload.Identity) string { return id.SyncerID() + "-token" }

// tokenKubeconfig returns a kubeconfig for the syncer's ServiceAccount. The
// token comes from a Secret: a requested one would expire, and works on one shard only.
func (w *workspace) tokenKubeconfig(ctx context.Context, id workload.Identity, s settings, timeout time.Duration) ([]byte, error) {
	secret := &corev1.Secret{TypeMeta: typeMeta(secretResource, "Secret"), ObjectMeta: ownedBy(id, s.KCPNamespace), Type: corev1.SecretTypeServiceAccountToken}
	secret.Name = tokenSecretName(id)
	secret.Annotations = map[string]string{corev1.ServiceAccountNameKey: id.SyncerID()}
	secrets := clientFor[corev1.Secret](w, secretResource, s.KCPNamespace)
	if _, err := secrets.create(ctx, secret); ignoreAlreadyExists(err) != nil {
		return nil, fmt.Errorf("creating Secret %s: %w", secret.Name, err)
	}
	var token string
	err := w.await(ctx, timeout, func() (string, error) {
		filled, err := secrets.get(ctx, secret.Name)
		if err != nil {
			return "", err
		}
		if token = string(filled.Data[corev1.ServiceAccountTokenKey]); token == "" {
			return "kcp to put a token in Secret " + secret.Name + "; if it never does, use --kcp-kubeconfig", nil
		}
		return "", nil
	})
	if err != nil {
		return nil, err
	}
	return w.kubeconfigWith(token, s.KCPNamespace)
}

// kubeconfigWith takes the server and its trust from the operator's connection, and nothing else.
func (w *workspace) kubeconfigWith(token, namespace string) ([]byte, error) {
	trust := &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: w.config.CAFile, CAData: w.config.CAData}}
	if err := rest.LoadTLSFiles(trust); err != nil {
		return nil, fmt.Errorf("reading kcp's certificate authority: %w", err)
	}
	if w.config.Insecure {
		w.warnf("your kubeconfig does not verify kcp's certificate, so the syncer will not either")
	}
	return clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"default-cluster": {
			Server: w.server, CertificateAuthorityData: trust.CAData,
			TLSServerName: w.config.ServerName, InsecureSkipTLSVerify: w.config.Insecure,
		}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"default-user": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"default-context": {Cluster: "default-cluster", AuthInfo: "default-user", Namespace: namespace}},
		CurrentContext: "default-context",
	})
}

// loadOwnKubeconfig makes an operator's kubeconfig fit for the pod: its current
// context alone, with certificates inlined and no workspace in the address.
func loadOwnKubeconfig(file string) ([]byte, error) {
	config, err := clientcmd.LoadFromFile(file)
	var unreadable *fs.PathError
	if errors.As(err, &unreadable) {
		return nil, fmt.Errorf("--kcp-kubeconfig: %w", err)
	}
	if err != nil {
		// The parser's message may quote a credential.
		return nil, fmt.Errorf("--kcp-kubeconfig: %s is not a kubeconfig; `kubectl config view --kubeconfig %[1]s` shows why", file)
	}
	if err := clientcmdapi.MinifyConfig(config); err != nil {
		return nil, fmt.Errorf("--kcp-kubeconfig: %s: %w", file, err)
	}
	if err := clientcmdapi.FlattenConfig(config); err != nil {
		return nil, fmt.Errorf("--kcp-kubeconfig: %s: %w", file, err)
	}
	for _, cluster := range config.Clusters {
		cluster.Server, _, _ = strings.Cut(cluster.Server, "/clusters/")
	}
	return clientcmd.Write(*config)
}
