package kube

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"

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
