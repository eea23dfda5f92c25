package manifests

import (
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/internal/cli/terminal"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// generatedHeader opens the files that are meant to be kept in Git.
const generatedHeader = "# Written by `" + terminal.CommandName + " sync`. To change it, run that again.\n"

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
	ShownResources  []string          `json:"shownResources,omitempty"`
	Streams         bool              `json:"streams,omitempty"`
	Webhooks        bool              `json:"webhooks,omitempty"`
}

func renderHelmValues(config Config) ([]byte, error) {
	text, err := yaml.Marshal(helmValues{
		Name: config.Target.SyncerID(), Namespace: config.Namespace, CreateNamespace: config.ownsNamespace(),
		Target: config.Target, Image: config.Image, Replicas: config.Replicas, Args: config.Args, SyncedResources: config.Resources,
		ShownResources: config.Shown, Streams: config.Streams, Webhooks: config.Webhooks,
	})
	return append([]byte(generatedHeader), text...), err
}
