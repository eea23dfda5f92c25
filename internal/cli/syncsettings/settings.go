// Package syncsettings reads what earlier runs of sync have recorded on a SyncTarget.
package syncsettings

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/cli/capability"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// DefaultReplicas is how many pods a new target's syncer has.
const DefaultReplicas = 2

// defaultResources are what a target offers on current kcp. On kcp v0.11 the
// export root:compute:kubernetes decides.
var defaultResources = []string{
	"cronjobs.batch", "deployments.apps", "horizontalpodautoscalers.autoscaling", "ingresses.networking.k8s.io", "jobs.batch",
	"persistentvolumeclaims", "pods", "replicasets.apps", "services", "statefulsets.apps",
}

// Settings are the choices of earlier runs of sync. Forgetting one would break
// the syncer that is running, so they are kept on the SyncTarget.
type Settings struct {
	Resources     []string `json:"resources,omitempty"`
	Namespace     string   `json:"namespace,omitempty"`
	KCPNamespace  string   `json:"kcpNamespace"`
	Replicas      int32    `json:"replicas"`
	OwnKubeconfig bool     `json:"ownKubeconfig,omitempty"`
	KCPUser       string   `json:"kcpUser,omitempty"`
	RelayEvents   bool     `json:"relayEvents,omitempty"`
	SyncerArgs    []string `json:"syncerArgs,omitempty"`
}

// Of returns the defaults where nothing is recorded, as on a target
// that the stock plugin registered.
func Of(can capability.Set, target *workload.SyncTarget) (Settings, error) {
	s := Settings{KCPNamespace: metav1.NamespaceDefault, Replicas: 1}
	if target.UID == "" {
		// Not for a target that has a syncer already: the stock one would be scaled up before it is replaced.
		s.Replicas = DefaultReplicas
	}
	recorded, found := target.Annotations[workload.AnnotationSettings]
	if !found && !can.PublishesAPIs {
		s.Resources = slices.Clone(defaultResources)
	}
	if err := json.Unmarshal([]byte(cmp.Or(recorded, "{}")), &s); err != nil {
		return s, fmt.Errorf("annotation %s of sync target %s is damaged; remove it, and run sync with all its flags: %w", workload.AnnotationSettings, target.Name, err)
	}
	return s, nil
}
