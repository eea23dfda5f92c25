// Package clitest helps to test the plugin's commands.
package clitest

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/syncer/syncer/internal/cli/kcp"
)

// RequireError fails the test unless there is an error with all these texts.
func RequireError(t *testing.T, err error, texts ...string) {
	t.Helper()
	if err == nil {
		t.Fatal("no error")
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("%q is missing from: %v", text, err)
		}
	}
}

// WriteFile writes a file, and returns its name.
func WriteFile(t *testing.T, name, content string) string {
	t.Helper()
	if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return name
}

// Execute runs one of the plugin's commands with these arguments, and discards its output.
func Execute(newCommand func(*kcp.Connection) *cobra.Command, args ...string) error {
	root := &cobra.Command{}
	root.AddCommand(newCommand(kcp.NewConnection(root.PersistentFlags())))
	root.SetArgs(args)
	root.SetOut(io.Discard)
	root.SetErr(io.Discard)
	return root.Execute()
}
