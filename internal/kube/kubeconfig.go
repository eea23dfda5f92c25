package kube

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

var yamlLine = regexp.MustCompile(`line \d+`)

// readKubeconfig loads a kubeconfig, with the paths in it made absolute.
func readKubeconfig(file string) (*clientcmdapi.Config, error) {
	config, err := clientcmd.LoadFromFile(file)
	var unreadable *fs.PathError
	if errors.As(err, &unreadable) {
		return nil, err
	}
	if err != nil {
		// The parser's own message can quote the file, and so a token.
		where := ""
		if line := yamlLine.FindString(err.Error()); line != "" {
			where = " at " + line
		}
		return nil, fmt.Errorf("%s is not a valid kubeconfig%s: check it with kubectl config view --kubeconfig %[1]s", file, where)
	}
	return config, clientcmd.ResolveLocalPaths(config)
}

// loadRESTConfig also returns the authority of the entry ShardsCluster, if there is one.
func loadRESTConfig(config ConnectionConfig) (restConfig *rest.Config, shardCA []byte, err error) {
	if config.Kubeconfig == "" {
		restConfig, err = rest.InClusterConfig()
		return restConfig, nil, err
	}
	raw, err := readKubeconfig(config.Kubeconfig)
	if err != nil {
		return nil, nil, err
	}
	restConfig, err = clientcmd.NewNonInteractiveClientConfig(*raw, config.Context, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, nil, fmt.Errorf("%s names no server: set its current-context, or choose a context by flag", config.Kubeconfig)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", config.Kubeconfig, err)
	}
	restConfig.BearerToken = strings.TrimSpace(restConfig.BearerToken)
	if shards := raw.Clusters[ShardsCluster]; shards != nil {
		shardCA = shards.CertificateAuthorityData
	}
	return restConfig, shardCA, nil
}
