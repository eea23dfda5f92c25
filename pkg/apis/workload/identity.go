package workload

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/big"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// Identity names one registered cluster.
type Identity struct {
	// Cluster is the logical cluster (never a path) that holds the SyncTarget.
	Cluster string    `json:"cluster"`
	Name    string    `json:"name"`
	UID     types.UID `json:"uid"`
}

// Key stands for the target in labels, annotations and finalizers. It does not
// depend on the UID, so it outlives the SyncTarget.
func (id Identity) Key() string { return base62(id.Cluster + ":" + id.Name) }

// SyncerID names the syncer's own objects on both sides.
func (id Identity) SyncerID() string {
	return "kcp-syncer-" + id.Name + "-" + base36(string(id.UID))[:8]
}

// LeaseName names the Lease, in the syncer's namespace, by which its replicas elect a leader.
func (id Identity) LeaseName() string { return "syncer-" + strings.ToLower(id.Key()) }

// DNSRoleID names the Role that lets the syncer manage resolvers.
func (id Identity) DNSRoleID() string {
	return "kcp-dns-" + id.Name + "-" + base36(string(id.UID))[:8]
}

// DNSID names the resolver objects of one workspace.
func (id Identity) DNSID(cluster string) string {
	return id.DNSRoleID() + "-" + base36(cluster)[:8]
}

// TenantID is the value of LabelTenant on the namespaces of one workspace.
func (id Identity) TenantID(cluster string) string {
	return base62(Locator{SyncTarget: id, Cluster: cluster}.String())
}

// Finalizer is the finalizer that this target puts on sources.
func (id Identity) Finalizer() string { return FinalizerPrefix + id.Key() }

// Locator says which upstream namespace a downstream namespace stands for. On
// a cluster-scoped copy its Namespace is empty. Field order is part of the hash.
type Locator struct {
	SyncTarget Identity `json:"syncTarget"`
	Cluster    string   `json:"cluster"`
	Namespace  string   `json:"namespace"`
}

// ParseLocator reads the value of AnnotationLocator.
func ParseLocator(value string) (Locator, error) {
	var l Locator
	if err := json.Unmarshal([]byte(value), &l); err != nil {
		return Locator{}, fmt.Errorf("annotation %s: %w", AnnotationLocator, err)
	}
	return l, nil
}

// String returns the value of AnnotationLocator.
func (l Locator) String() string {
	data, _ := json.Marshal(l) // A struct of strings always encodes.
	return string(data)
}

// DownstreamNamespace returns the name that a new downstream namespace gets.
func (l Locator) DownstreamNamespace() string { return NamespacePrefix + base36(l.String())[:12] }

func base62(text string) string {
	sum := sha256.Sum224([]byte(text))
	return new(big.Int).SetBytes(sum[:]).Text(62)
}

// base36 keeps one "0" for each leading zero byte, as kcp does.
func base36(text string) string {
	sum := sha256.Sum224([]byte(text))
	zeros := 0
	for zeros < len(sum) && sum[zeros] == 0 {
		zeros++
	}
	return strings.Repeat("0", zeros) + new(big.Int).SetBytes(sum[:]).Text(36)
}
