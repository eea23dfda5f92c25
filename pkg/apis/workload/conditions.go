package workload

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Conditions of a SyncTarget. kcp v0.11 evicts every workload from a target
// whose SyncerReady or APIImporterReady is false, so the syncer reports its
// troubles under types that kcp does not read.
const (
	// ConditionReady is written by kcp v0.11, and by the placer on current kcp.
	ConditionReady = "Ready"
	// ConditionAuthorized is false while the cluster denies the syncer a synced resource.
	ConditionAuthorized = "SyncerAuthorized"
	// ConditionAPIsImported is false while a requested resource has no current import.
	ConditionAPIsImported = "APIsImported"
	// ConditionAPIsCompatible is false while the target does not serve an exported API.
	ConditionAPIsCompatible = "APIsCompatible"
	// ConditionAPIsExported is false while an import cannot be published to tenants.
	ConditionAPIsExported = "APIsExported"
	// ConditionSyncing is false while a server, an API or a workspace fails.
	ConditionSyncing = "Syncing"
	// ConditionObjectsSynced is false while some objects cannot be applied.
	ConditionObjectsSynced = "ObjectsSynced"
	// ConditionDeletionsAllowed is false while the deletion guard waits for approval.
	ConditionDeletionsAllowed = "DeletionsAllowed"
	// ConditionTunnelConnected is present only while it is false: while the syncer cannot reach its gateway, or the tunnel of kcp v0.11.
	ConditionTunnelConnected = "TunnelConnected"
	// ConditionDetached is true once a detach has let go of everything.
	ConditionDetached = "Detached"
)

// Conditions of a source. Each is present only while it is false.
const (
	// ConditionSynced says why the source could not be applied to the cluster.
	ConditionSynced = "workload.kcp.io/Synced"
	// ConditionHealthy carries the warnings of the copy and its pods.
	ConditionHealthy = "workload.kcp.io/Healthy"
)

// Condition is a SyncTarget's condition, in kcp's form.
type Condition struct {
	Type               string                 `json:"type"`
	Status             corev1.ConditionStatus `json:"status"`
	Severity           string                 `json:"severity,omitempty"`
	LastTransitionTime metav1.Time            `json:"lastTransitionTime"`
	Reason             string                 `json:"reason,omitempty"`
	Message            string                 `json:"message,omitempty"`
}

const digestLine = "\ndigest: "

// HeldMessage builds the message of ConditionDeletionsAllowed: a summary, the
// digest that approves exactly these deletions, and a line for each.
func HeldMessage(digest, summary string, lines []string) string {
	return summary + digestLine + digest + "\n" + strings.Join(lines, "\n")
}

// HeldDigest returns the digest in a message made by HeldMessage, or "".
func HeldDigest(message string) string {
	_, rest, _ := strings.Cut(message, digestLine)
	digest, _, _ := strings.Cut(rest, "\n")
	return digest
}
