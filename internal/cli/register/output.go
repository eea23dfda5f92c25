package register

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/manifests"
	"github.com/syncer/syncer/internal/cli/terminal"
)

func (o *syncOptions) output(w *kcp.Workspace, config manifests.Config) error {
	text, err := manifests.Render(o.format, config)
	if err != nil {
		return err
	}
	if o.credentialsFile != "" {
		if err := writeOutput(w, o.credentialsFile, config.Kubeconfig); err != nil {
			return fmt.Errorf("writing the credentials: %w", err)
		}
	}
	if err := writeOutput(w, o.outputFile, text); err != nil {
		return fmt.Errorf("writing the manifest: %w", err)
	}
	if o.outputFile != "-" {
		w.Notef(`%s
  kubectl --context CLUSTER get pods -n %s
Tenants then run:
  %s bind %s`, o.nextStep(), config.Namespace, terminal.CommandName, w.Path)
	}
	return nil
}

func (o *syncOptions) nextStep() string {
	if o.format == manifests.FormatManifest {
		return fmt.Sprintf("Wrote %[1]s. It holds the syncer's kcp credentials, so keep it private. "+
			"Next:\n  kubectl --context CLUSTER apply -f %[1]q", o.outputFile)
	}
	wrote := fmt.Sprintf("Wrote %s, which holds no credentials; --credentials-file writes those.", o.outputFile)
	credentials := "FILE"
	switch o.credentialsFile {
	case "":
	case "-":
		wrote = fmt.Sprintf("Wrote %s, and printed the syncer's kcp credentials; keep those private.", o.outputFile)
	default:
		credentials = o.credentialsFile
		wrote = fmt.Sprintf("Wrote %s, and the syncer's kcp credentials to %s; keep those private.", o.outputFile, credentials)
	}
	if o.format == manifests.FormatKustomize {
		return wrote + " Next, name both in an overlay like examples/kustomize, and:\n  kubectl --context CLUSTER apply -k OVERLAY"
	}
	return fmt.Sprintf("%s Next:\n  helm --kube-context CLUSTER upgrade --install RELEASE deploy/chart -n kube-system -f %q --set-file %q",
		wrote, o.outputFile, "kubeconfig="+credentials)
}

func writeOutput(w *kcp.Workspace, name string, data []byte) error {
	if name != "-" {
		return writePrivateFile(name, data)
	}
	_, err := w.Out.Write(data)
	return err
}

// writePrivateFile leaves a file that only its owner can read, even if it was there before.
func writePrivateFile(name string, data []byte) error {
	if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
		if err := os.Chmod(name, 0o600); err != nil {
			return err
		}
	}
	return os.WriteFile(name, data, 0o600)
}

func (o *syncOptions) checkOutputs() error {
	errs := []error{checkWritable("--output-file", o.outputFile), checkWritable("--credentials-file", o.credentialsFile)}
	if !slices.Contains(manifests.Formats(), o.format) {
		errs = append(errs, fmt.Errorf("--format: %q is none of %s", o.format, strings.Join(manifests.Formats(), ", ")))
	}
	if o.outputFile == "" {
		errs = append(errs, errors.New("--output-file is required; use -o - for standard output"))
	} else if o.credentialsFile != "" && samePath(o.outputFile, o.credentialsFile) {
		errs = append(errs, errors.New("--credentials-file and --output-file must differ"))
	}
	return errors.Join(errs...)
}

func samePath(a, b string) bool {
	a, errA := filepath.Abs(a)
	b, errB := filepath.Abs(b)
	return errA == nil && errB == nil && a == b
}

func checkWritable(flag, name string) error {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return fmt.Errorf("%s: %s is a directory; name a file in it", flag, name)
	}
	if _, err := os.Stat(filepath.Dir(name)); err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return nil
}
