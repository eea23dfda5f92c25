package cli

import (
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// generatedHeader opens the files that are meant to be kept in Git.
const generatedHeader = "# Written by `" + commandName + " sync`. To change it, run that again.\n"

// helmValues are those values of deploy/chart that belong to a target.
type helmValues struct {
	Name            string            `json:"name"`
	Namespace       string            `json:"namespace"`
	CreateNamespace bool              `json:"createNamespace"`
	Target          workload.Identity `json:"target"`
	Image           string            `json:"image"`
	Replicas        int32             `json:"replicas"`
	Args            []string          `json:"args"`
	SyncedResources []string          `json:"syncedResources,omitempty"`
}

func renderHelmValues(config manifestConfig) ([]byte, error) {
	text, err := yaml.Marshal(helmValues{
		Name: config.target.SyncerID(), Namespace: config.namespace, CreateNamespace: config.ownsNamespace(),
		Target: config.target, Image: config.image, Replicas: config.replicas, Args: config.args, SyncedResources: config.resources,
	})
	return append([]byte(generatedHeader), text...), err
}
