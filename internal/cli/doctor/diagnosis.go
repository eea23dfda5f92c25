// Package doctor has the commands doctor and trace. It only reads: package diagnose judges what it has read.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/internal/cli/kcp"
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
func (d *diagnosis) report(
	cmd *cobra.Command, c *kcp.Connection, check func(context.Context, *kcp.Workspace, diagnose.Run) ([]diagnose.Finding, error),
) error {
	outer := cmd.Context()
	ctx, cancel := context.WithTimeout(outer, d.timeout)
	defer cancel()
	cmd.SetContext(ctx)
	w, err := c.Connect(cmd)
	if err != nil {
		return err
	}
	gateway := diagnose.Fact[string]{Value: w.Gateway.URL}
	if w.Gateway.URL != "" {
		gateway.Err = w.Gateway.Greet(ctx)
	}
	findings, err := check(ctx, w, diagnose.Run{
		Shell: diagnose.Shell{KCPFlags: connectionFlags(cmd)}, Server: w.Server, Path: w.Path, Can: w.Can,
		Now: time.Now(), StuckAfter: d.stuckAfter, Gateway: gateway,
	})
	if err = errors.Join(err, outer.Err()); err != nil {
		return err
	}
	report := diagnose.NewReport(w.Path, findings)
	write := report.WriteText
	if d.output == "json" {
		write = report.WriteJSON
	}
	if err := write(w.Out); err != nil || report.ExitCode == 0 {
		return err
	}
	return ExitCode(report.ExitCode)
}

// connectionFlags returns the given flags that choose a workspace or a user. Tokens and passwords are never among them.
func connectionFlags(cmd *cobra.Command) (given []string) {
	for _, name := range []string{
		"kubeconfig", "context", "cluster", "server", "user", "as", "certificate-authority",
		"client-certificate", "client-key", "tls-server-name",
	} {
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
