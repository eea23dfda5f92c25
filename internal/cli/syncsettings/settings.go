// Package syncsettings reads what earlier runs of sync have recorded on a SyncTarget.
package syncsettings

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/syncer/syncer/internal/cli/capability"
	"github.com/syncer/syncer/internal/cli/gatewayaddress"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// DefaultReplicas is how many pods a new target's syncer has.
const DefaultReplicas = 2

// Settings are the choices of earlier runs of sync. Forgetting one would break
// the syncer that is running, so they are kept on the SyncTarget.
type Settings struct {
	Resources []string `json:"resources,omitempty"`
	Shown     []string `json:"shown,omitempty"`
	// DefaultsVersion is the last step of the defaults that Resources and Shown were offered.
	DefaultsVersion int      `json:"defaultsVersion,omitempty"`
	Namespace       string   `json:"namespace,omitempty"`
	KCPNamespace    string   `json:"kcpNamespace"`
	Replicas        int32    `json:"replicas"`
	OwnKubeconfig   bool     `json:"ownKubeconfig,omitempty"`
	KCPUser         string   `json:"kcpUser,omitempty"`
	RelayEvents     bool     `json:"relayEvents,omitempty"`
	SyncerArgs      []string `json:"syncerArgs,omitempty"`
	QPS             float32  `json:"qps,omitempty"`
	Burst           int      `json:"burst,omitempty"`

	Gateway gatewayaddress.Address `json:"gateway,omitzero"`
	// NoAdmission keeps kcp from asking the cluster about tenants' writes, through the gateway.
	NoAdmission bool `json:"noAdmission,omitempty"`
}

// Judges reports whether kcp asks the target about tenants' writes, and reaches tenants' webhooks through it.
func (s Settings) Judges() bool { return s.Gateway.URL != "" && !s.NoAdmission }

// record is the annotation's content.
type record struct {
	Settings
	// Target is the key of the target that it was written for. The first release left it out.
	Target string `json:"target,omitempty"`
}

// Encode returns the annotation's value for a target.
func (s Settings) Encode(target workload.Identity) string {
	data, _ := json.Marshal(record{Settings: s, Target: target.Key()}) // Strings and numbers always encode.
	return string(data)
}

// Recorded reports whether a target has the annotation. The stock plugin's lacks it.
func Recorded(target *workload.SyncTarget) bool {
	_, found := target.Annotations[workload.AnnotationSettings]
	return found
}

// Of returns the defaults where nothing is recorded. It refuses whatever sync did not
// write for this target: going by that would take rights and kinds from a running syncer.
func Of(can capability.Set, target *workload.SyncTarget) (Settings, error) {
	s := Settings{KCPNamespace: metav1.NamespaceDefault, Replicas: 1}
	if target.UID == "" {
		// Not for a target that has a syncer already: the stock one would be scaled up before it is replaced.
		s.Replicas = DefaultReplicas
	}
	if !Recorded(target) {
		if !can.PublishesAPIs {
			s = s.With(defaults[0].resources, nil).WithNewDefaults()
		}
		return s, nil
	}
	recorded, err := parse(can, target)
	if err != nil {
		return s, fmt.Errorf("annotation %s of sync target %s is damaged; remove it, and run sync with all its flags: %w",
			workload.AnnotationSettings, target.Name, err)
	}
	return recorded, nil
}

func parse(can capability.Set, target *workload.SyncTarget) (Settings, error) {
	text := strings.TrimSpace(strings.TrimPrefix(target.Annotations[workload.AnnotationSettings], "\uFEFF"))
	r := record{Settings: Settings{Replicas: 1}}
	switch err := json.Unmarshal([]byte(cmp.Or(text, "{}")), &r); {
	case err != nil:
		return Settings{}, fmt.Errorf("it is not the JSON that sync writes: %w", err)
	case r.Target != "" && r.Target != target.Identity().Key():
		return Settings{}, errors.New("it was copied from another target")
	case r.KCPNamespace == "":
		return Settings{}, errors.New("it is empty or incomplete")
	case len(r.Resources) == 0 && !can.PublishesAPIs:
		return Settings{}, errors.New("it names no resource")
	}
	return r.Settings, r.validate()
}

// validate holds the values to what sync's own flags accept, since they end up in RBAC rules and in the manifest.
func (s Settings) validate() error {
	for _, name := range []string{s.KCPNamespace, cmp.Or(s.Namespace, s.KCPNamespace)} {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("%.80q is not a namespace name", name)
		}
	}
	for _, resource := range slices.Concat(s.Resources, s.Shown) {
		plural, group, grouped := strings.Cut(resource, ".")
		if len(validation.IsDNS1035Label(plural)) > 0 || grouped && len(validation.IsDNS1123Subdomain(group)) > 0 {
			return fmt.Errorf("%.80q is not a resource name", resource)
		}
	}
	if _, err := gatewayaddress.Parse(s.Gateway.URL, ""); s.Gateway.URL != "" && err != nil {
		return err
	}
	if s.Replicas < 0 || s.DefaultsVersion < 0 || s.QPS < 0 || s.Burst < 0 {
		return errors.New("it has a negative number")
	}
	_, err := ParseSyncerArgs(s.SyncerArgs)
	return err
}
