package kcp

import (
	"bytes"
	"context"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/kube"
)

// ShardCA returns the authority that kcp publishes for its shards, if the kubeconfig lacks it.
// That is so behind a front proxy whose certificate is from another authority.
func (w *Workspace) ShardCA() []byte {
	if w.shardCA == nil {
		return nil
	}
	return w.shardCA()
}

// lookUpShardCA asks at most once. A user who may not read it has only the kubeconfig's authority, and TLS says if that is not enough.
func (w *Workspace) lookUpShardCA(ctx context.Context) func() []byte {
	return sync.OnceValue(func() []byte {
		configMaps := remote.ClientFor[corev1.ConfigMap](w.API, kube.ConfigMaps.WithVersion("v1"), metav1.NamespaceDefault)
		published, err := configMaps.Get(ctx, kube.RootCA)
		own := &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: w.Config.CAFile, CAData: w.Config.CAData}}
		if err != nil || w.Config.Insecure || rest.LoadTLSFiles(own) != nil {
			return nil
		}
		if ca := []byte(published.Data[corev1.ServiceAccountRootCAKey]); !bytes.Equal(kube.JoinCAs(own.CAData, ca), own.CAData) {
			return ca
		}
		return nil
	})
}

// configFor returns the configuration for the front proxy, or for a shard behind it.
func (w *Workspace) configFor(url string) (config *rest.Config, err error) {
	config = rest.CopyConfig(w.Config)
	if !strings.HasPrefix(url, w.Server+"/") && w.ShardCA() != nil {
		if config, err = kube.ForShards(config, w.ShardCA()); err != nil {
			return nil, err
		}
	}
	config.Host = url
	return config, nil
}
