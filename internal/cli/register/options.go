package register

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/syncer/syncer/internal/cli/access"
	"github.com/syncer/syncer/internal/cli/arguments"
	"github.com/syncer/syncer/internal/cli/gatewayaddress"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/manifests"
	"github.com/syncer/syncer/internal/cli/resourcename"
	"github.com/syncer/syncer/internal/cli/syncsettings"
	"github.com/syncer/syncer/internal/kube"
)

// maxTargetName keeps the longest derived name, a resolver's Service, within 63 characters.
const maxTargetName = 37

var (
	imagePattern       = regexp.MustCompile(`^[A-Za-z0-9\[][\w.:/@+\[\]-]*$`)
	featureGatePattern = regexp.MustCompile(`^\w+=(?i:true|false)$`)
)

type syncOptions struct {
	image, outputFile                 string
	format, credentialsFile           string
	namespace, kcpNamespace           string
	gatewayURL, gatewayCAFile         string
	kcpKubeconfig, kcpUser            string
	resources, apiExports, labels     []string
	shown                             []string
	featureGates, extraArgs           []string
	replaceResources, relayEvents     bool
	admission                         bool
	replicas                          int32
	qps                               float32
	burst                             int
	pollInterval, cleanDelay, timeout time.Duration

	// changed reports whether a flag was given.
	changed func(flag string) bool

	// Set by complete.
	labelChanges  map[string]*string
	exports       []kcp.ExportReference
	ownKubeconfig []byte
	gateway       gatewayaddress.Address
}

func (o *syncOptions) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	o.changed = f.Changed
	f.StringVar(&o.image, "syncer-image", "", "The syncer's container image (required)")
	f.StringVarP(&o.outputFile, "output-file", "o", "", "Where to write the manifest, or - for standard output (required)")
	f.StringVar(&o.format, "format", manifests.FormatManifest,
		"What to write: manifest, helm for the chart's values, or kustomize for a component. The last two hold no credentials")
	f.StringVar(&o.credentialsFile, "credentials-file", "",
		"Where to write the kubeconfig with which the syncer reaches kcp, for --format helm or kustomize")
	f.StringArrayVar(&o.resources, "resources", nil,
		"Resources to sync besides the default and earlier ones, such as widgets.example.com")
	f.StringArrayVar(&o.shown, "show-resources", nil, "Resources that tenants can only read, besides the default and earlier ones, such as storageclasses")
	f.BoolVar(&o.replaceResources, "replace-resources", false, "Sync only --resources, dropping the default and earlier ones")
	f.StringArrayVar(&o.apiExports, "apiexports", nil,
		"On kcp v0.11, the exports that the cluster serves, as WORKSPACE:NAME (default "+kcp.RootCompute.String()+")")
	f.StringArrayVar(&o.labels, "labels", nil, "Labels for the sync target, as KEY=VALUE; KEY- removes one")
	f.StringVarP(&o.namespace, "namespace", "n", "", "The syncer's namespace in the cluster (default kcp-syncer-NAME-HASH)")
	f.StringVar(&o.kcpNamespace, "kcp-namespace", "default", "The namespace of the syncer's ServiceAccount in kcp")
	f.StringVar(&o.kcpKubeconfig, "kcp-kubeconfig", "", "A kubeconfig with which the syncer reaches kcp, in place of a ServiceAccount token")
	f.StringVar(&o.kcpUser, "kcp-user", "", "The user that --kcp-kubeconfig authenticates as, who is given the syncer's rights")
	f.Int32Var(&o.replicas, "replicas", syncsettings.DefaultReplicas,
		"How many syncer pods to run; they elect one to work. Use 1 on a cluster of one node")
	f.Float32Var(&o.qps, "qps", 0, "The syncer's requests per second to each server; 0 is no cap")
	f.IntVar(&o.burst, "burst", 0, "The syncer's burst of requests to each server; 0 is the syncer's own")
	f.StringArrayVar(&o.featureGates, "feature-gates", nil, "Feature gates for the syncer, as NAME=true or NAME=false")
	f.StringArrayVar(&o.extraArgs, "syncer-arg", nil,
		"Any flag for the syncer, as --FLAG=VALUE; repeat it for more. They replace those of earlier runs, and an empty one drops them")
	f.StringVar(&o.gatewayURL, "gateway", "", "The gateway through which tenants get logs, exec and port-forward, as https://HOST[:PORT]; empty for none")
	f.StringVar(&o.gatewayCAFile, "gateway-ca-file", "", "The authority of the gateway's certificate (default: kcp's, or the system's)")
	f.BoolVar(&o.admission, "admission", true, "With a gateway, have the cluster judge tenants' objects when they are applied, and let tenants have webhooks")
	f.BoolVar(&o.relayEvents, "relay-events", false, "Offer tenants the cluster's Events; needs kcp v0.29 or later")
	f.DurationVar(&o.pollInterval, "api-import-poll-interval", time.Minute, "How often the syncer looks for changed APIs")
	f.DurationVar(&o.cleanDelay, "downstream-namespace-clean-delay", 30*time.Second,
		"How long the syncer waits before it deletes an unused namespace")
	f.DurationVar(&o.timeout, "timeout", time.Minute, "How long to wait for kcp at each step")

	var names []string
	for _, resource := range resourcename.Builtin {
		names = append(names, resource.String())
	}
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("resources", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp)))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(manifests.Formats(), cobra.ShellCompDirectiveNoFileComp)))
}

// complete parses the flags, and reports all that are wrong at once.
func (o *syncOptions) complete(name string) error {
	o.image, o.resources, o.featureGates = strings.TrimSpace(o.image), arguments.SplitList(o.resources), arguments.SplitList(o.featureGates)
	o.format = strings.ToLower(strings.TrimSpace(o.format))
	var labelsErr, exportsErr, kubeconfigErr, argsErr error
	o.extraArgs, argsErr = syncsettings.ParseSyncerArgs(o.extraArgs)
	o.labelChanges, labelsErr = parseLabels(o.labels)
	o.exports, exportsErr = arguments.ParseExports(o.apiExports)
	if o.kcpKubeconfig != "" {
		o.ownKubeconfig, kubeconfigErr = access.LoadOwnKubeconfig(o.kcpKubeconfig)
	}
	return errors.Join(checkTargetName(name), o.checkOutputs(), o.checkValues(), o.parseGateway(), labelsErr, exportsErr, kubeconfigErr, argsErr)
}

func (o *syncOptions) checkValues() error {
	var errs []error
	require := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	const nameRule = "use at most 63 lower-case letters, digits and hyphens"
	require(o.image != "", "--syncer-image is required")
	require(o.image == "" || imagePattern.MatchString(o.image),
		"--syncer-image: %q is not an image reference, such as example.com/syncer:v1", o.image)
	require(o.namespace == "" || len(validation.IsDNS1123Label(o.namespace)) == 0, "--namespace: %q is not a namespace name; %s",
		o.namespace, nameRule)
	require(len(validation.IsDNS1123Label(o.kcpNamespace)) == 0, "--kcp-namespace: %q is not a namespace name; %s", o.kcpNamespace, nameRule)
	require(o.kcpUser == "" || o.kcpKubeconfig != "", "--kcp-user needs --kcp-kubeconfig")
	require(!o.replaceResources || len(o.resources) > 0, "--replace-resources needs --resources")
	require(o.replicas >= 0, "--replicas must not be negative")
	require(o.qps >= 0, "--qps must not be negative; 0 sets no cap")
	require(o.burst >= 0, "--burst must not be negative; 0 is the syncer's own")
	require(o.pollInterval > 0, "--api-import-poll-interval must be above zero")
	require(o.cleanDelay >= 0, "--downstream-namespace-clean-delay must not be negative")
	require(o.timeout > 0, "--timeout must be above zero")
	for _, gate := range o.featureGates {
		require(featureGatePattern.MatchString(gate), "--feature-gates: %q is not NAME=true or NAME=false", gate)
	}
	return errors.Join(errs...)
}

// syncerArgs returns the arguments that follow the target's identity.
func (o *syncOptions) syncerArgs(s syncsettings.Settings) []string {
	args := []string{"--api-import-poll-interval=" + o.pollInterval.String(), "--downstream-namespace-clean-delay=" + o.cleanDelay.String()}
	for _, resource := range s.Resources {
		args = append(args, "--resources="+resource)
	}
	for _, resource := range s.Shown {
		args = append(args, "--show-resources="+resource)
	}
	if s.QPS > 0 {
		args = append(args, fmt.Sprint("--qps=", s.QPS))
	}
	if s.Burst > 0 {
		args = append(args, fmt.Sprint("--burst=", s.Burst))
	}
	if len(o.featureGates) > 0 {
		args = append(args, "--feature-gates="+strings.Join(o.featureGates, ","))
	}
	if s.RelayEvents {
		args = append(args, "--relay-events")
	}
	if s.Gateway.URL != "" {
		args = append(args, "--gateway-context="+kube.GatewayContext)
	}
	for _, arg := range s.SyncerArgs {
		// The kubelet would expand $(NAME) and halve $$.
		args = append(args, strings.ReplaceAll(arg, "$", "$$"))
	}
	return args
}

func checkTargetName(name string) error {
	if len(name) > maxTargetName || len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("%q cannot name a sync target; use at most %d lower-case letters, digits and inner hyphens", name, maxTargetName)
	}
	return nil
}

var spacedEquals = regexp.MustCompile(`[ \t]*=[ \t]*`)

// parseLabels returns the labels to set, with nil for those to remove.
func parseLabels(values []string) (map[string]*string, error) {
	changes := map[string]*string{}
	var errs []error
	for _, item := range arguments.SplitList([]string{spacedEquals.ReplaceAllString(strings.Join(values, ","), "=")}) {
		key, value, assigns := strings.Cut(item, "=")
		removes := !assigns && strings.HasSuffix(key, "-")
		if removes {
			key = strings.TrimSuffix(key, "-")
		}
		switch problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); {
		case !assigns && !removes:
			errs = append(errs, fmt.Errorf("--labels: %q is neither KEY=VALUE nor KEY-", item))
		case len(problems) > 0:
			errs = append(errs, fmt.Errorf("--labels: %q: %s", item, problems[0]))
		case removes:
			changes[key] = nil
		default:
			changes[key] = &value
		}
	}
	return changes, errors.Join(errs...)
}
