// Package arguments reads the arguments and flag values that several commands share.
package arguments

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/syncer/syncer/internal/cli/kcp"
)

// Target describes the argument of most commands.
const Target = "the name of a sync target"

// One requires exactly one argument, and says what it is.
func One(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("expected one argument, %s, but got %d; see `%s --help`", what, len(args), cmd.CommandPath())
		}
		return nil
	}
}

// SplitList reads the values of a list flag as people type and paste them.
func SplitList(values []string) []string {
	return strings.FieldsFunc(strings.Join(values, ","), func(r rune) bool {
		return r == ',' || r == '\uFEFF' || unicode.IsSpace(r)
	})
}

// ParseExports reads the values of --apiexports.
func ParseExports(values []string) ([]kcp.ExportReference, error) {
	var exports []kcp.ExportReference
	var errs []error
	for _, item := range SplitList(values) {
		typedPath, name := logicalcluster.NewPath(strings.ToLower(item)).Split()
		path, err := ParsePath(typedPath.String())
		if err != nil || len(validation.IsDNS1123Subdomain(name)) > 0 {
			errs = append(errs, fmt.Errorf("--apiexports: %q is not WORKSPACE:NAME, such as %s", item, kcp.RootCompute))
		}
		exports = append(exports, kcp.ExportReference{Path: path, Name: name})
	}
	return exports, errors.Join(errs...)
}

// ParsePath reads a workspace's full path, with or without the leading colon that `kubectl ws` uses.
func ParsePath(typed string) (string, error) {
	path := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(typed)), ":")
	if !logicalcluster.NewPath(path).IsValid() || path == "*" {
		return "", fmt.Errorf("%q is not the full path of a workspace, such as root:locations", typed)
	}
	return path, nil
}
