package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/syncer/syncer/pkg/syncer"
)

type options struct {
	config       syncer.Config
	featureGates []string
	logging      logging
}

func newOptions() *options { return &options{config: syncer.DefaultConfig()} }

func (o *options) addFlags(flags *pflag.FlagSet) {
	c := &o.config
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	flags.StringVar(&c.Upstream.Kubeconfig, "from-kubeconfig", "", "Kubeconfig file for kcp (required).")
	flags.StringVar(&c.Upstream.Context, "from-context", "", "Context in --from-kubeconfig, instead of its current one.")
	flags.StringVar(&c.Target.Cluster, "from-cluster", "", "Logical cluster that holds the SyncTarget (required).")
	flags.StringVar(&c.Target.Name, "sync-target-name", "", "Name of the SyncTarget (required).")
	flags.StringVar((*string)(&c.Target.UID), "sync-target-uid", "", "UID of the SyncTarget (required).")
	flags.StringVar(&c.Downstream.Kubeconfig, "to-kubeconfig", "", "Kubeconfig file for the cluster, instead of the pod's ServiceAccount.")
	flags.StringVar(&c.Downstream.Context, "to-context", "", "Context in --to-kubeconfig, instead of its current one.")
	flags.StringArrayVarP(&c.Resources, "resources", "r", nil, "Resources to import into kcp, repeated or separated by commas.")
	flags.StringArrayVar(&c.ShownResources, "show-resources", nil, "Resources to import that tenants can only read, as PLURAL.GROUP.")
	flags.StringArrayVar(&c.ReturnSecretsOf, "return-secrets-of", nil,
		"Custom resources, as PLURAL.GROUP, whose Secrets and ConfigMaps in the cluster come back to tenants.")
	flags.StringArrayVar(&c.NamespaceFields, "namespace-fields", nil,
		"Fields that name a namespace, to be translated within the workspace, as PLURAL.GROUP:FIELD.")
	flags.StringArrayVar(&c.SharedNamespaces, "shared-namespaces", nil, "Namespaces of the cluster that such fields may name, as for a shared Gateway.")
	flags.StringArrayVar(&c.AllowedEndpointCIDRs, "allow-endpoint-cidrs", nil, "Private address ranges to which tenants may point Endpoints.")
	flags.DurationVar(&c.ImportPollInterval, "api-import-poll-interval", c.ImportPollInterval,
		"How often built-in APIs are checked for changes; CRDs are watched.")
	flags.Float32Var(&c.QPS, "qps", c.QPS, "Cap on object requests a second, to each side; 0 is no cap.")
	flags.IntVar(&c.Burst, "burst", c.Burst, "Requests that may exceed --qps at once.")
	flags.IntVar(&c.Workers, "workers", c.Workers, "Objects synced at once, in each direction. While all are busy, a workspace that has none can get a spare one, up to twice as many in all.")
	flags.StringVar(&c.DNSImage, "dns-image", "", "Image of the DNS resolver; without it pods use the cluster's DNS.")
	flags.BoolVar(&c.SharedDNS, "shared-dns", false,
		"Run one replicated resolver in place of a pod for each workspace. Every manifest that sync writes sets it.")
	flags.StringVar(&c.WorkloadServer, "workload-server", "", "URL at which pods reach kcp, instead of the one in --from-kubeconfig.")
	flags.BoolVar(&c.AllowExternalIPs, "allow-external-ips", false, "Let tenants' Services set spec.externalIPs.")
	flags.StringArrayVar(&c.AllowedCSIDrivers, "allow-csi-drivers", nil,
		"CSI drivers that may serve tenants' inline volumes, even if they get a token of the cluster.")
	flags.StringVar(&c.Isolation.PodSecurity, "pod-security", c.Isolation.PodSecurity,
		"Pod Security level of tenants' namespaces: baseline, restricted, privileged, or none for the cluster's own.")
	flags.BoolVar(&c.Isolation.NetworkPolicy, "network-policy", c.Isolation.NetworkPolicy,
		"Give tenants' namespaces a NetworkPolicy that keeps other workspaces out.")
	flags.StringArrayVar(&c.Isolation.IngressNamespaces, "ingress-namespaces", nil,
		"Label selector of the cluster's own namespaces that may reach tenants' pods, or none; repeatable (default all).")
	flags.StringArrayVar(&c.Isolation.IngressCIDRs, "ingress-cidrs", c.Isolation.IngressCIDRs,
		"Address ranges that may reach tenants' pods: CIDRs, public, or none.")
	flags.StringArrayVar(&c.Isolation.Labels, "namespace-labels", nil, "Further labels of tenants' namespaces, as KEY=VALUE.")
	flags.StringArrayVar(&c.Isolation.Quota, "namespace-quota", nil,
		"ResourceQuota of each tenant namespace, such as pods=20,requests.cpu=4.")
	flags.BoolVar(&c.RelayEvents, "relay-events", false,
		"Copy the cluster's Events to the workspaces that accept them; needs kcp v0.29 or later.")
	flags.StringVar(&c.GatewayContext, "gateway-context", "",
		"Context in --from-kubeconfig that leads to a gateway, through which tenants get logs and exec.")
	flags.DurationVar(&c.HeartbeatInterval, "heartbeat-interval", c.HeartbeatInterval, "Time between heartbeats.")
	flags.DurationVar(&c.RemovalGrace, "removal-grace", c.RemovalGrace,
		"How long kcp v0.11 gets, after an outage, to take back the removals that it caused.")
	flags.DurationVar(&c.SweepGrace, "sweep-grace", c.SweepGrace, "How long a source must stay missing before its copy may be deleted.")
	flags.DurationVar(&c.NamespaceCleanDelay, "downstream-namespace-clean-delay", c.NamespaceCleanDelay,
		"How long an empty namespace outlives its source.")
	flags.IntVar(&c.DeletionBudget, "deletion-budget", c.DeletionBudget,
		"Most copies deleted in an hour, without approval, because their sources vanished.")
	flags.IntVar(&c.DeletionBudgetPercent, "deletion-budget-percent", c.DeletionBudgetPercent,
		"The same limit, as a percentage of all copies.")
	flags.BoolVar(&c.LeaderElect, "leader-elect", c.LeaderElect, "Sync only while holding a Lease, so that several replicas can run.")
	flags.DurationVar(&c.LeaseDuration, "lease-duration", c.LeaseDuration,
		"How long after a leader's last renewal another has taken over, at the latest.")
	flags.StringVar(&c.ListenAddress, "listen-address", c.ListenAddress, "Address of /healthz, /readyz and /metrics; empty serves nothing.")
	flags.BoolVar(&c.Profiling, "profiling", false, "Serve /debug/pprof/ as well.")
	flags.StringSliceVar(&o.featureGates, "feature-gates", nil, "KCPSyncerTunnel=true serves the tunnel of kcp v0.11, and upsyncs pods. Other gates change nothing.")
	o.logging.addFlags(flags)
}

// complete sets up logging and returns the configuration.
func (o *options) complete() (syncer.Config, error) {
	o.config.Namespace, o.config.Replica = strings.TrimSpace(os.Getenv("NAMESPACE")), os.Getenv("POD_NAME")
	problems := []error{o.logging.apply()}
	for _, gate := range o.featureGates {
		name, value, _ := strings.Cut(gate, "=")
		on, err := strconv.ParseBool(strings.TrimSpace(value))
		if err != nil && strings.TrimSpace(gate) != "" {
			problems = append(problems, fmt.Errorf("--feature-gates: %q must be NAME=true or NAME=false", gate))
		}
		if strings.TrimSpace(name) == "KCPSyncerTunnel" {
			o.config.KCPTunnel = on
		}
	}
	return o.config, errors.Join(problems...)
}

// parseAll parses the flags and returns every mistake, where pflag stops at the first.
func parseAll(flags *pflag.FlagSet, args []string) error {
	var problems []error
	for len(args) > 0 {
		count := 1
		if len(args) > 1 && takesNext(flags, args[0], args[1]) {
			count = 2
		}
		if !strings.HasPrefix(args[0], "-") {
			problems = append(problems, fmt.Errorf("unexpected argument %q", args[0]))
		} else if err := flags.Parse(args[:count]); err != nil {
			problems = append(problems, err)
		}
		args = args[count:]
	}
	return errors.Join(problems...)
}

// takesNext reports whether the next argument is this flag's value.
func takesNext(flags *pflag.FlagSet, arg, next string) bool {
	var flag *pflag.Flag
	switch name, long := strings.CutPrefix(arg, "--"); {
	case strings.Contains(arg, "="):
		return false
	case long:
		flag = flags.Lookup(name)
	case len(arg) == 2 && arg[0] == '-':
		flag = flags.ShorthandLookup(arg[1:])
	default:
		return false
	}
	if flag == nil {
		return !strings.HasPrefix(next, "-")
	}
	return flag.NoOptDefVal == ""
}
