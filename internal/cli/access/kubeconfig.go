package access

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

	"github.com/syncer/syncer/internal/cli/gatewayaddress"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/syncsettings"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// TokenSecretName names the Secret of the syncer's token, in kcp and in the cluster.
func TokenSecretName(id workload.Identity) string { return id.SyncerID() + "-token" }

// TokenKubeconfig returns a kubeconfig for the syncer's ServiceAccount. The
// token comes from a Secret: a requested one would expire, and works on one shard only.
func TokenKubeconfig(
	ctx context.Context, w *kcp.Workspace, id workload.Identity, s syncsettings.Settings, timeout time.Duration,
) ([]byte, error) {
	secret := &corev1.Secret{
		TypeMeta: remote.TypeMeta(kcp.SecretResource, "Secret"), ObjectMeta: ownedBy(id, s.KCPNamespace),
		Type: corev1.SecretTypeServiceAccountToken,
	}
	secret.Name = TokenSecretName(id)
	secret.Annotations = map[string]string{corev1.ServiceAccountNameKey: id.SyncerID()}
	secrets := remote.ClientFor[corev1.Secret](w.API, kcp.SecretResource, s.KCPNamespace)
	if _, err := secrets.Create(ctx, secret); remote.IgnoreAlreadyExists(err) != nil {
		return nil, fmt.Errorf("creating Secret %s: %w", secret.Name, err)
	}
	var token string
	err := w.Await(ctx, timeout, func() (string, error) {
		filled, err := secrets.Get(ctx, secret.Name)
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
	return kubeconfigWith(w, token, s.KCPNamespace)
}

// kubeconfigWith takes the server and its trust from the operator's connection, and nothing else.
func kubeconfigWith(w *kcp.Workspace, token, namespace string) ([]byte, error) {
	trust := &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: w.Config.CAFile, CAData: w.Config.CAData}}
	if err := rest.LoadTLSFiles(trust); err != nil {
		return nil, fmt.Errorf("reading kcp's certificate authority: %w", err)
	}
	if w.Config.Insecure {
		w.Warnf("your kubeconfig does not verify kcp's certificate, so the syncer will not either")
	}
	return clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"default-cluster": {
			Server: w.Server, CertificateAuthorityData: trust.CAData,
			TLSServerName: w.Config.ServerName, InsecureSkipTLSVerify: w.Config.Insecure,
		}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"default-user": {Token: token}},
		Contexts: map[string]*clientcmdapi.Context{
			"default-context": {Cluster: "default-cluster", AuthInfo: "default-user", Namespace: namespace},
		},
		CurrentContext: "default-context",
	})
}

// WithShardCA adds the authority of kcp's shards to a syncer's kubeconfig, where that is not the front proxy's.
func WithShardCA(kubeconfig []byte, w *kcp.Workspace) ([]byte, error) {
	if w.ShardCA() == nil {
		return kubeconfig, nil
	}
	config, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, err
	}
	config.Clusters[kube.ShardsCluster] = &clientcmdapi.Cluster{Server: w.Server, CertificateAuthorityData: w.ShardCA()}
	return clientcmd.Write(*config)
}

// WithGateway adds to a syncer's kubeconfig a context that takes the same token to a gateway, if there is one.
func WithGateway(kubeconfig []byte, gateway gatewayaddress.Address) ([]byte, error) {
	if gateway.URL == "" {
		return kubeconfig, nil
	}
	config, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, err
	}
	name := config.Contexts[config.CurrentContext].AuthInfo
	if user := config.AuthInfos[name]; user == nil || user.Token == "" && user.TokenFile == "" && user.Exec == nil && user.AuthProvider == nil {
		return nil, errors.New("--kcp-kubeconfig has no token, and only by one can a syncer prove to the gateway which target it is; " +
			"give it one, or give --gateway=''")
	}
	config.Clusters[kube.GatewayContext] = &clientcmdapi.Cluster{Server: gateway.URL, CertificateAuthorityData: []byte(gateway.CA)}
	config.Contexts[kube.GatewayContext] = &clientcmdapi.Context{Cluster: kube.GatewayContext, AuthInfo: name}
	return clientcmd.Write(*config)
}

// LoadOwnKubeconfig makes an operator's kubeconfig fit for the pod: its current
// context alone, with certificates inlined and no workspace in the address.
func LoadOwnKubeconfig(file string) ([]byte, error) {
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
