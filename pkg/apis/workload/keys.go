package workload

// Names shared with kcp v0.11 and its stock syncer. A prefix is completed by
// Identity.Key.
const (
	// LabelStatePrefix, with the value StateSync, places an object on a target.
	LabelStatePrefix = "state.workload.kcp.io/"
	StateSync        = "Sync"
	// FinalizerPrefix holds a source until its copy is gone.
	FinalizerPrefix = "workload.kcp.io/syncer-"
	// AnnotationRemovalPrefix holds the time at which an object must leave a target.
	AnnotationRemovalPrefix = "deletion.internal.workload.kcp.io/"
	// AnnotationHoldPrefix, while not empty, holds back removal from a target on kcp v0.11.
	AnnotationHoldPrefix = "finalizers.workload.kcp.io/"
	// AnnotationCluster names the logical cluster of an upstream object.
	AnnotationCluster = "kcp.io/cluster"

	// LabelTarget, with the target's key as value, is on every copy and downstream namespace.
	LabelTarget = "internal.workload.kcp.io/cluster"
	// LabelTenant is equal on all downstream namespaces of one workspace.
	LabelTenant = "kcp.io/tenant-id"
	// AnnotationLocator is on downstream namespaces and cluster-scoped copies.
	AnnotationLocator = "kcp.io/namespace-locator"
	// NamespacePrefix starts the name of every downstream namespace.
	NamespacePrefix = "kcp-"
	// FieldManager applies the copies.
	FieldManager = "syncer"
)

// IsolationName is that of the NetworkPolicy and the ResourceQuota which keep one namespace apart.
const IsolationName = "kcp-isolation"

// The beginnings of the names of the NetworkPolicies that the syncer adds to kcp-isolation.
const (
	OpenPolicyPrefix    = "kcp-open-"
	ExposedPolicyPrefix = "kcp-exposed-"
)

// ExportName names the APIExport of a location workspace.
const ExportName = "kubernetes"

// Annotations that tenants set.
const (
	// AnnotationKeep, unless it is "false", leaves the copy running when its source goes.
	AnnotationKeep = "workload.kcp.io/keep"
	// AnnotationPaused, when "true", stops all changes to a copy that exists.
	AnnotationPaused = "workload.kcp.io/paused"
	// AnnotationRecreate, when "true", lets a change of an immutable field replace the copy.
	AnnotationRecreate = "workload.kcp.io/recreate"
	// AnnotationIgnoreFields lists, separated by commas, fields left to the cluster.
	AnnotationIgnoreFields = "workload.kcp.io/ignore-fields"
	// AnnotationSelector, on an APIBinding or a namespace, is a label selector over targets.
	AnnotationSelector = "workload.kcp.io/selector"
)

// Annotations that operators set on a SyncTarget, through the plugin.
const (
	// AnnotationApprovedDeletions holds the digest of the held deletions that may go ahead.
	AnnotationApprovedDeletions = "workload.kcp.io/approved-deletions"
	// AnnotationSettings holds, as JSON, the choices of earlier runs of sync.
	AnnotationSettings = "workload.kcp.io/sync-settings"
	// AnnotationQuota holds, as JSON, the quota of each workspace.
	AnnotationQuota = "workload.kcp.io/quota"
	// AnnotationDetach asks the syncer to let go of everything.
	AnnotationDetach = "workload.kcp.io/detach"
	// DetachRemove deletes the copies.
	DetachRemove = "remove"
	// DetachOrphan leaves the copies running.
	DetachOrphan = "orphan"
)

// What tells a person or a cost tool whose a namespace of the cluster is.
const (
	// LabelWorkspace holds the workspace's logical cluster, and LabelNamespace the name that the tenant knows.
	LabelWorkspace = "workload.kcp.io/workspace"
	LabelNamespace = "workload.kcp.io/namespace"
	// AnnotationPath holds the workspace's path, which the plugin has noted on its APIBinding under the same key.
	AnnotationPath = "workload.kcp.io/workspace-path"
)

// AnnotationUsagePrefix, completed by a target's name, is on a workspace's namespace "default". It holds its quota there, and the use.
const AnnotationUsagePrefix = "usage.workload.kcp.io/"

// AnnotationGateway, on a location's export, holds the address and authority of its gateway as JSON. kcp copies it to the tenants' APIBindings.
const AnnotationGateway = "extra.apis.kcp.io/workload-gateway"

// Labels and annotations that the syncer writes.
const (
	// AnnotationSource, on a copy, records which source it was made from.
	AnnotationSource = "workload.kcp.io/source"
	// AnnotationEndpoint, on a downstream namespace, records which shard served its workspace.
	AnnotationEndpoint = "workload.kcp.io/endpoint"
	// AnnotationLastPlacement, on a downstream namespace, records the newest Placement that its syncer has seen.
	AnnotationLastPlacement = "workload.kcp.io/last-placement"
	// AnnotationLeftovers marks an upstream namespace that was made only to be deleted again, with the objects that outlived it.
	AnnotationLeftovers = "workload.kcp.io/leftovers"
	// AnnotationError, on a source, says why it is not synced.
	AnnotationError = "workload.kcp.io/error"
	// AnnotationWarning, on a source, says why its copy does not run well.
	AnnotationWarning = "workload.kcp.io/warning"
	// AnnotationAllocated, on a source, records the values that the cluster allocated.
	AnnotationAllocated = "workload.kcp.io/allocated"
	// AnnotationAdopted, on a source, holds the UID of the workload that has adopted its copy.
	AnnotationAdopted = "workload.kcp.io/adopted-by"
	// AnnotationOutside, on a NetworkPolicy's copy, records what its tenant admits from outside the cluster.
	AnnotationOutside = "workload.kcp.io/from-outside"
	// AnnotationPlacementPrefix, completed by a location's logical cluster, holds a namespace's Placement.
	AnnotationPlacementPrefix = "placement.workload.kcp.io/"
	// AnnotationNamespace, on a pod, holds its upstream namespace for the downward API.
	AnnotationNamespace = "workload.kcp.io/namespace"
	// AnnotationIsolated marks a downstream namespace that gets the operator's isolation settings.
	AnnotationIsolated = "workload.kcp.io/isolated"
	// LabelMirror, with the target's key as value, marks the upstream image of an object in the cluster.
	LabelMirror = "workload.kcp.io/mirror"
)

// AnnotationPortAliases, on a pod or its template, has the numbers of the port names that were dropped for repeating a port, as JSON.
const AnnotationPortAliases = "workload.kcp.io/port-aliases"
