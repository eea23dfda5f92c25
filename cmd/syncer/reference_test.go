package main

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/syncer/syncer/pkg/cli"
	"github.com/syncer/syncer/test/reference"
)

// The reference's tests are here because only this package can see the syncer's flags.
const referencePage = "../../docs/reference.md"

var updateReference = flag.Bool("update", false, "rewrite the generated tables of docs/reference.md")

func readReference(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile(referencePage)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func TestReferenceHasEveryFlagAndMetric(t *testing.T) {
	page := readReference(t)
	want := page
	for name, content := range map[string]string{"flags": reference.Flags(newCommand()) + reference.Flags(cli.NewCommand()), "metrics": reference.Metrics()} {
		var err error
		if want, err = reference.Replace(want, name, content+"\n"); err != nil {
			t.Fatal(err)
		}
	}
	if *updateReference {
		if err := os.WriteFile(referencePage, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(strings.Split(page, "\n"), strings.Split(want, "\n")); diff != "" {
		t.Errorf("docs/reference.md is out of date. Regenerate it with\n\tgo test ./cmd/syncer -run TestReference -update\n(-page +code)\n%s", diff)
	}
}

func TestReferenceHasEveryKeyConditionAndReason(t *testing.T) {
	want, err := reference.InSource("../../cmd", "../../internal", "../../pkg")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(reference.InPage(readReference(t)), want); diff != "" {
		t.Errorf("add or remove these rows of docs/reference.md by hand (-page +code):\n%s", diff)
	}
}
