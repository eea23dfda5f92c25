// Package seal tells the placer's decisions from anything else that a tenant
// may put in a namespace's placement annotation: a mistake, another
// namespace's decision, or an old one of its own.
package seal

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// Namespace is the one namespace for which a seal is good.
type Namespace struct {
	Cluster string
	UID     types.UID
}

// Targets finds a registered target of the location by its name.
type Targets func(name string) (workload.Identity, bool)

// Trust says how far a stored placement can be believed.
type Trust uint8

// The degrees of trust.
const (
	// None is for a placement that anybody could have written.
	None Trust = iota
	// Granted has no seal, but its Target's grant is genuine. Placers that knew no seals wrote those.
	Granted
	// Sealed is the placer's decision, and its Serial can be believed too.
	Sealed
)

// Sign seals a placement with a target's UID, which tenants cannot read.
func Sign(p workload.Placement, namespace Namespace, by workload.Identity) workload.Placement {
	// This encoding is a storage format. Strings and numbers always encode.
	text, _ := json.Marshal(struct {
		Cluster string          `json:"cluster"`
		UID     types.UID       `json:"uid"`
		Serial  int64           `json:"serial"`
		Target  *workload.Grant `json:"target"`
		Next    *workload.Grant `json:"next"`
	}{namespace.Cluster, namespace.UID, p.Serial, p.Target, p.Next})
	mac := hmac.New(sha256.New, []byte(by.UID))
	mac.Write(text)
	p.Seal = workload.Grant{Name: by.Name, Proof: base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:16])}
	return p
}

// Check returns how far a placement that was found on a namespace can be believed.
func Check(p workload.Placement, namespace Namespace, targets Targets) Trust {
	if by, known := targets(p.Seal.Name); known && Sign(p, namespace, by).Seal == p.Seal {
		return Sealed
	}
	if p.Seal == (workload.Grant{}) && p.Serial == 0 && p.Target != nil {
		if on, known := targets(p.Target.Name); known && on.Grant(namespace.Cluster, namespace.UID) == *p.Target {
			return Granted
		}
	}
	return None
}
