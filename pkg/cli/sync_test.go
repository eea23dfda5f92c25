package cli

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"

	"github.com/syncer/syncer/pkg/apis/workload"
)

func syncFlags(t *testing.T, flags ...string) *syncOptions {
	t.Helper()
	o, cmd := &syncOptions{}, &cobra.Command{}
	o.addFlags(cmd)
	if err := cmd.ParseFlags(append([]string{"--syncer-image=image", "-o-"}, flags...)); err != nil {
		t.Fatal(err)
	}
	if err := o.complete("west"); err != nil {
		t.Fatal(err)
	}
	return o
}

func execute(args ...string) error {
	cmd := NewCommand()
	cmd.SetArgs(args)
	cmd.SetOut(io.Discard)
	cmd.SetErr(io.Discard)
	return cmd.Execute()
}

func TestBadFlagsAreReportedTogether(t *testing.T) {
	err := execute("sync", "West_1", "--labels=region,a=b!", "--apiexports=kubernetes", "--replicas=-1", "--qps=0",
		"-n", "Shop", "--feature-gates=On", "--kcp-user=bob", "--replace-resources")
	requireError(t, err, `"West_1"`, "--syncer-image is required", "--output-file is required", `"region"`, `"a=b!"`, `"kubernetes"`,
		"--replicas", "--qps", `"Shop"`, `"On"`, "--kcp-user needs", "--replace-resources needs")
	requireError(t, execute("bind", "root/x", "-l", "a in", "--namespace-selector=%"), `"root/x"`, "--selector", "--namespace-selector")
}

func TestLabelsAndExportsAreTakenAsTyped(t *testing.T) {
	o := syncFlags(t, "--labels=region = eu, old-", "--labels=empty=", "--apiexports= :Root:Compute:kubernetes, root:a:widgets.example.com")
	if diff := cmp.Diff(map[string]*string{"region": new("eu"), "old": nil, "empty": new("")}, o.labelChanges); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]exportReference{rootCompute, {Path: "root:a", Name: "widgets.example.com"}}, o.exports); diff != "" {
		t.Error(diff)
	}
}

func TestRateLimitsArePassedOnlyWhenGiven(t *testing.T) {
	if args := strings.Join(syncFlags(t).syncerArgs(settings{}), " "); strings.Contains(args, "--qps") || strings.Contains(args, "--burst") {
		t.Errorf("by default the arguments are %s", args)
	}
	if args := syncFlags(t, "--qps=2.5", "--burst=7").syncerArgs(settings{}); !slices.Contains(args, "--qps=2.5") || !slices.Contains(args, "--burst=7") {
		t.Errorf("the arguments are %s", args)
	}
}

func TestSupportedExportsOnV011(t *testing.T) {
	compute, own := workload.ExportReference{Path: "root:compute", Export: "kubernetes"}, workload.ExportReference{Export: "kubernetes"}
	type exports = []workload.ExportReference
	for name, test := range map[string]struct {
		flags, resources []string
		existing, want   exports
	}{
		"default":                   {want: exports{compute}},
		"resources add its own":     {resources: []string{"jobs.batch"}, want: exports{compute, own}},
		"an empty flag leaves that": {flags: []string{"--apiexports="}, existing: exports{compute}, want: exports{own}},
		"a rerun keeps them":        {resources: []string{"jobs.batch"}, existing: exports{own}, want: exports{own}},
	} {
		got := syncFlags(t, test.flags...).supportedExports(flavour{legacy: true}, test.existing, settings{Resources: test.resources})
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestManifestKeepsValuesAsText(t *testing.T) {
	target := workload.Identity{Cluster: "1qfugs714hb9wy2s", Name: "west", UID: "8f597d08-4a75-44e7-847a-fd87c05fbe19"}
	config := manifestConfig{target: target, namespace: "123", image: "no", args: []string{"--x=a\n---\nkind: Pod"}, kubeconfig: []byte("---\n")}
	data, err := renderManifest(config)
	if err != nil {
		t.Fatal(err)
	}
	m, err := parseManifest(data)
	if err != nil {
		t.Fatal(err)
	}
	container := m.deployment.Spec.Template.Spec.Containers[0]
	if m.deployment.Namespace != "123" || container.Image != "no" || !slices.Contains(container.Args, config.args[0]) {
		t.Errorf("the Deployment is in %q and runs %+v", m.deployment.Namespace, container)
	}
	if m.deployment.Name != "kcp-syncer-west-xptjrvsn" || m.role.Name != "kcp-dns-west-xptjrvsn" || *m.deployment.Spec.Replicas != 0 {
		t.Errorf("the Deployment is %s with %d replicas, and the Role %s", m.deployment.Name, *m.deployment.Spec.Replicas, m.role.Name)
	}
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return name
}

func TestOwnKubeconfigIsCutDownAndInlined(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "ca.crt"), "CA")
	data, err := loadOwnKubeconfig(writeFile(t, filepath.Join(dir, "config"), "\uFEFF"+strings.ReplaceAll(`apiVersion: v1
kind: Config
current-context: syncer
contexts: [{name: syncer, context: {cluster: kcp, user: syncer}}]
clusters: [{name: kcp, cluster: {server: "https://kcp.example.com/clusters/root:a", certificate-authority: ca.crt}}]
users: [{name: syncer, user: {token: wanted}}, {name: admin, user: {token: unrelated}}]
`, "\n", "\r\n")))
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{"server: https://kcp.example.com\n": true, "authority-data: Q0E=": true, "wanted": true, "unrelated": false} {
		if bytes.Contains(data, []byte(text)) != want {
			t.Errorf("%q should be there: %t, in\n%s", text, want, data)
		}
	}
}

func TestDamagedKubeconfigIsNotQuoted(t *testing.T) {
	_, err := loadOwnKubeconfig(writeFile(t, filepath.Join(t.TempDir(), "config"), "kind: sesame\napiVersion: v1"))
	if requireError(t, err, "is not a kubeconfig"); strings.Contains(err.Error(), "sesame") {
		t.Errorf("the error quotes the file: %v", err)
	}
}

func TestExistingManifestFileBecomesPrivate(t *testing.T) {
	file := writeFile(t, filepath.Join(t.TempDir(), "west.yaml"), "old and longer")
	if err := writePrivateFile(file, []byte("new")); err != nil {
		t.Fatal(err)
	}
	info, _ := os.Stat(file)
	if data, _ := os.ReadFile(file); string(data) != "new" || info.Mode().Perm() != 0o600 {
		t.Errorf("the file holds %q with mode %s", data, info.Mode())
	}
}
