// Package syncer runs a workload syncer: it copies objects from kcp workspaces
// down to one physical cluster, and their status back.
//
// Config, DefaultConfig and Run are its API. The packages below it are its parts.
package syncer

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/syncer/syncer/internal/addresses"
	"github.com/syncer/syncer/internal/mirrored"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/isolation"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// Endpoint says how to reach one API server.
type Endpoint struct {
	// Kubeconfig is a file. It is read again whenever it, or a file that it names, changes.
	Kubeconfig string
	Context    string
}

// Config describes a syncer. Start from DefaultConfig. Messages name each field by its flag.
type Config struct {
	// Upstream is kcp. Downstream is the physical cluster; without a kubeconfig, the one that runs us.
	Upstream, Downstream Endpoint
	Target               workload.Identity
	// Namespace is the syncer's own in the physical cluster.
	Namespace string
	// Replica names this process in leases. Two that run at once must differ.
	Replica string

	// Resources are imported into kcp, named as people type them.
	Resources []string
	// ShownResources are imported too, but tenants can only read them. Each is PLURAL.GROUP.
	ShownResources []string
	// ReturnSecretsOf names, as PLURAL.GROUP, the custom resources whose Secrets and ConfigMaps come back to tenants.
	ReturnSecretsOf []string
	// NamespaceFields are RESOURCE:FIELD, for fields that name a namespace. They may name SharedNamespaces, which are the cluster's.
	NamespaceFields, SharedNamespaces []string
	ImportPollInterval                time.Duration

	// QPS and Burst cap the requests to each side. A QPS of zero is no cap.
	QPS   float32
	Burst int
	// Workers bounds the requests in flight, for each direction.
	Workers int

	// DNSImage runs the resolver. Without it pods use the cluster's DNS.
	DNSImage string
	// SharedDNS runs one replicated resolver from that image, in place of a pod for each workspace.
	SharedDNS bool
	// WorkloadServer is the URL at which pods reach kcp. It defaults to the syncer's own.
	WorkloadServer   string
	AllowExternalIPs bool
	// AllowedCSIDrivers may serve tenants' inline volumes even if they get a token of the cluster.
	AllowedCSIDrivers []string
	// AllowedEndpointCIDRs are private ranges to which tenants may point Endpoints.
	AllowedEndpointCIDRs []string
	// Isolation says how tenants' namespaces are kept apart.
	Isolation isolation.Options
	// RelayEvents copies the cluster's Events to the workspaces that accept them.
	RelayEvents bool
	// GatewayContext is the context in Upstream's kubeconfig that leads to a gateway. It must have a token that kcp takes.
	GatewayContext string
	// KCPTunnel serves the tunnel of kcp v0.11, and shows tenants their pods there.
	KCPTunnel bool

	HeartbeatInterval time.Duration
	// RemovalGrace is how long, after an outage, kcp v0.11 gets to take back its removals.
	RemovalGrace time.Duration
	// SweepGrace is how long a source must stay missing before its copy may go.
	SweepGrace time.Duration
	// NamespaceCleanDelay is how long an empty namespace outlives its source.
	NamespaceCleanDelay time.Duration
	// DeletionBudget and DeletionBudgetPercent limit the copies deleted in an hour because their sources vanished.
	DeletionBudget, DeletionBudgetPercent int

	LeaderElect   bool
	LeaseDuration time.Duration

	// ListenAddress serves /healthz, /readyz and /metrics. Empty serves nothing.
	ListenAddress string
	Profiling     bool
}

// DefaultConfig returns the settings that flags default to.
func DefaultConfig() Config {
	// A heartbeat and a lease together stay under the minute after which a target is not ready, so that a killed leader moves nothing.
	return Config{
		ImportPollInterval: time.Minute, Burst: 20, Workers: 16,
		HeartbeatInterval: 15 * time.Second, RemovalGrace: 2 * time.Minute, SweepGrace: time.Minute, NamespaceCleanDelay: 30 * time.Second,
		DeletionBudget: 25, DeletionBudgetPercent: 50,
		LeaderElect: true, LeaseDuration: 40 * time.Second, ListenAddress: ":8080",
		Isolation: isolation.DefaultOptions(),
	}
}

// Validate returns every mistake in the configuration, one on each line.
func (c Config) Validate() error {
	var problems []error
	require := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	const fromManifest = "; `kubectl kcp workload sync` writes a manifest that sets it"
	require(c.Upstream.Kubeconfig != "", "--from-kubeconfig is required"+fromManifest)
	require(c.Target.Cluster != "", "--from-cluster is required"+fromManifest)
	require(c.Target.Cluster == "" || logicalcluster.Name(c.Target.Cluster).IsValid(),
		"--from-cluster %q must be a logical cluster name, not a path: see the SyncTarget's annotation %s", c.Target.Cluster, workload.AnnotationCluster)
	require(c.Target.Name != "", "--sync-target-name is required"+fromManifest)
	require(c.Target.Name == "" || len(validation.IsDNS1123Subdomain(c.Target.Name)) == 0,
		"--sync-target-name %q is not a valid object name", c.Target.Name)
	require(c.Target.UID != "", "--sync-target-uid is required"+fromManifest)
	require(len(validation.IsDNS1123Label(c.Namespace)) == 0,
		"the environment variable NAMESPACE must name the syncer's own namespace in the cluster")
	require(c.Downstream.Kubeconfig != "" || c.Downstream.Context == "", "--to-context needs --to-kubeconfig")
	require(c.QPS >= 0, "--qps must not be negative; 0 sets no cap")
	require(c.QPS <= 0 || c.Burst > 0, "--burst must be at least 1 when --qps is set")
	require(c.Workers > 0, "--workers must be at least 1")
	require(c.ImportPollInterval > 0, "--api-import-poll-interval must be positive")
	require(c.HeartbeatInterval > 0 && c.HeartbeatInterval < time.Minute,
		"--heartbeat-interval must be positive and under 1m, after which a target is not ready")
	require(c.RemovalGrace >= 0, "--removal-grace must not be negative")
	require(c.SweepGrace >= time.Second, "--sweep-grace must be at least 1s, the time to count what has vanished")
	require(c.NamespaceCleanDelay >= 0, "--downstream-namespace-clean-delay must not be negative")
	require(c.DeletionBudget >= 0, "--deletion-budget must not be negative")
	require(c.DeletionBudgetPercent >= 0 && c.DeletionBudgetPercent <= 100, "--deletion-budget-percent must be from 0 to 100")
	require(c.LeaseDuration >= 10*time.Second, "--lease-duration must be at least 10s")
	_, _, err := net.SplitHostPort(c.ListenAddress)
	require(c.ListenAddress == "" || err == nil, "--listen-address %q must be HOST:PORT or :PORT", c.ListenAddress)
	server, err := url.Parse(c.WorkloadServer)
	require(c.WorkloadServer == "" || err == nil && server.Scheme == "https" && server.Hostname() != "" &&
		strings.Trim(server.Path, "/") == "",
		"--workload-server must be https://HOST or https://HOST:PORT")
	_, err = addresses.ParseRanges(splitLists(c.AllowedEndpointCIDRs))
	require(err == nil, "--allow-endpoint-cidrs: %w", err)
	_, err = c.namespaceFields()
	require(err == nil, "--namespace-fields: %w", err)
	for _, resource := range groupResources(c.ReturnSecretsOf) {
		require(translate.Custom(resource), "--return-secrets-of: %q must be a custom resource as PLURAL.GROUP, such as clusters.postgresql.cnpg.io", resource)
	}
	for _, resource := range groupResources(c.ShownResources) {
		_, shown := mirrored.Of(resource)
		require(shown, "--show-resources: %q must be a kind that has mirrors, as PLURAL.GROUP, such as storageclasses.storage.k8s.io", resource)
	}
	_, err = c.Isolation.Parse()
	return errors.Join(append(problems, err)...)
}

func (c Config) resources() []string { return splitLists(c.Resources) }

func (c Config) namespaceFields() (translate.NamespaceFields, error) {
	fields, err := translate.ParseNamespaceFields(splitLists(c.NamespaceFields))
	fields.Shared = splitLists(c.SharedNamespaces)
	return fields, err
}

// readOnly leaves out what Resources names too.
func (c Config) readOnly() []schema.GroupResource {
	return slices.DeleteFunc(groupResources(c.ShownResources), func(r schema.GroupResource) bool { return slices.Contains(groupResources(c.Resources), r) })
}

func groupResources(lists []string) (resources []schema.GroupResource) {
	for _, name := range splitLists(lists) {
		resources = append(resources, schema.ParseGroupResource(strings.ToLower(name)))
	}
	return resources
}

// splitLists splits lists such as "deployments, services".
func splitLists(lists []string) []string {
	return strings.FieldsFunc(strings.Join(lists, ","), func(r rune) bool { return strings.ContainsRune(", \t\r\n", r) })
}

func (c Config) copiesAccounts() bool { return c.names("serviceaccounts", "serviceaccount", "sa") }

// names reports whether Resources has a core resource under one of its names.
func (c Config) names(known ...string) bool {
	return slices.ContainsFunc(c.resources(), func(name string) bool {
		name, _, _ = strings.Cut(strings.ToLower(name), ".")
		return slices.Contains(known, name)
	})
}
