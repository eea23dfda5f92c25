package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/internal/diagnose"
)

// ExitCode is the error of a command whose report has said everything. The process should exit with it, and print nothing more.
type ExitCode int

func (c ExitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

const exitCodesHelp = `It changes nothing. The exit code is 0 if nothing failed, 1 if the command could not run, 2 if a check failed,
4 if something is still under way, and 3 if a check could not be made.`

// diagnosis is what doctor and trace share.
type diagnosis struct {
	output              string
	timeout, stuckAfter time.Duration
}

func (d *diagnosis) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVarP(&d.output, "output", "o", "", "Print json in place of text")
	f.DurationVar(&d.timeout, "timeout", 2*time.Minute, "How long all checks may take; those that are left are reported as not checked")
	f.DurationVar(&d.stuckAfter, "stuck-after", time.Minute, "How long a deletion, placement or rollout may take before it counts as failed")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json"}, cobra.ShellCompDirectiveNoFileComp)))
}

func (d *diagnosis) complete() error {
	var errs []error
	if d.output = strings.ToLower(d.output); d.output != "" && d.output != "json" {
		errs = append(errs, fmt.Errorf("--output: %q is not json; leave it out for text", d.output))
	}
	if d.timeout <= 0 || d.stuckAfter < 0 {
		errs = append(errs, errors.New("--timeout must be above zero, and --stuck-after must not be negative"))
	}
	return errors.Join(errs...)
}

// report connects, has the checks made within the timeout, and prints them.
func (d *diagnosis) report(cmd *cobra.Command, c *connection, check func(context.Context, *workspace, diagnose.Run) ([]diagnose.Finding, error)) error {
	outer := cmd.Context()
	ctx, cancel := context.WithTimeout(outer, d.timeout)
	defer cancel()
	cmd.SetContext(ctx)
	w, err := c.connect(cmd)
	if err != nil {
		return err
	}
	findings, err := check(ctx, w, diagnose.Run{
		Shell: diagnose.Shell{KCPFlags: connectionFlags(cmd)}, Server: w.server, Path: w.path, Legacy: w.legacy, Now: time.Now(), StuckAfter: d.stuckAfter,
	})
	if err = errors.Join(err, outer.Err()); err != nil {
		return err
	}
	report := diagnose.NewReport(w.path, findings)
	write := report.WriteText
	if d.output == "json" {
		write = report.WriteJSON
	}
	if err := write(w.out); err != nil || report.ExitCode == 0 {
		return err
	}
	return ExitCode(report.ExitCode)
}

// connectionFlags returns the given flags that choose a workspace or a user. Tokens and passwords are never among them.
func connectionFlags(cmd *cobra.Command) (given []string) {
	for _, name := range []string{"kubeconfig", "context", "cluster", "server", "user", "as", "certificate-authority", "client-certificate", "client-key", "tls-server-name"} {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed {
			given = append(given, "--"+name+"="+flag.Value.String())
		}
	}
	return given
}

// checkObjectName refuses what cannot be part of a URL's path.
func checkObjectName(name string) error {
	if name == "" || len(name) > validation.DNS1123SubdomainMaxLength || len(rest.IsValidPathSegmentName(name)) > 0 {
		return fmt.Errorf("%.80q cannot be the name of an object", name)
	}
	return nil
}

func (w *workspace) version(ctx context.Context) (string, error) {
	info, err := fetch[version.Info](ctx, w, "/version")
	if err != nil {
		return "", err
	}
	return info.GitVersion, nil
}

// catalogue is what a server serves, as far as its discovery worked.
type catalogue struct {
	resources map[schema.GroupResource]metav1.APIResource
	err       error
}

func (w *workspace) catalogue(ctx context.Context) catalogue {
	resources, err := w.resources(ctx)
	maps.DeleteFunc(resources, func(resource schema.GroupResource, _ metav1.APIResource) bool {
		return strings.Contains(resource.Resource, "/")
	})
	return catalogue{resources, err}
}

func (c catalogue) lookUp(name string) (schema.GroupVersionResource, bool) {
	resource, served := c.resources[schema.ParseGroupResource(name)]
	return versioned(resource), served
}

func (c catalogue) names() diagnose.Fact[[]string] {
	var names []string
	for resource := range c.resources {
		names = append(names, resource.String())
	}
	return diagnose.Read(names, c.err)
}

// matching returns the resources that a typed name can mean. As for kubectl, the core group wins, and then Kubernetes' own.
func (c catalogue) matching(typed string) []string {
	var all []knownResource
	for _, r := range c.resources {
		all = append(all, known(r.Group, r.Name, r.Kind, append(slices.Clone(r.ShortNames), r.SingularName)...))
	}
	found := parseResourceName(typed).matches(all)
	for _, dots := range []int{0, 1} {
		if own := slices.DeleteFunc(slices.Clone(found), func(name string) bool { return strings.Count(name, ".") != dots }); len(own) == 1 {
			return own
		}
	}
	return found
}

func (w *workspace) objects(ctx context.Context, resource schema.GroupVersionResource, namespace, selector string) diagnose.Fact[[]*diagnose.Object] {
	var all []*diagnose.Object
	err := w.each(ctx, resource, namespace, metav1.ListOptions{LabelSelector: selector}, func(object *unstructured.Unstructured) {
		all = append(all, diagnose.NewObject(resource.GroupResource(), object))
	})
	return diagnose.Read(all, err)
}

func (w *workspace) object(ctx context.Context, resource schema.GroupVersionResource, namespace, name string) diagnose.Fact[*diagnose.Object] {
	object, err := w.dynamic.Resource(resource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		return diagnose.Read(diagnose.NewObject(resource.GroupResource(), object), nil)
	}
	if isRouteMissing(err) {
		return diagnose.Fact[*diagnose.Object]{Err: fmt.Errorf("kcp does not serve %s at this moment: %w", resource.GroupResource(), err)}
	}
	return diagnose.Fact[*diagnose.Object]{Err: ignoreNotFound(err)}
}

// isRouteMissing tells the 404 of an API from that of an object.
func isRouteMissing(err error) bool {
	return ignoreNotFound(err) == nil && strings.Contains(err.Error(), "could not find the requested resource")
}
