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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	config := manifestConfig{target: target, namespace: "123", image: "no", replicas: 2, args: []string{"--x=a\n---\nkind: Pod"}, kubeconfig: []byte("---\n")}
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
	if m.deployment.Name != "kcp-syncer-west-xptjrvsn" || m.role.Name != "kcp-dns-west-xptjrvsn" || *m.deployment.Spec.Replicas != 2 {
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

func TestOutputFlagsAreChecked(t *testing.T) {
	requireError(t, execute("sync", "west", "--syncer-image=image", "--format=json", "-o", "west.yaml", "--credentials-file=./west.yaml"),
		`"json" is none of helm, kustomize, manifest`, "must differ")
	requireError(t, execute("sync", "west", "--syncer-image=image", "-o-", "--credentials-file", t.TempDir()), "--credentials-file", "is a directory")
	if o := syncFlags(t, "--format= Helm"); o.format != formatHelm {
		t.Errorf("the format is %q", o.format)
	}
}

func TestReplicasNeverSyncAtOnce(t *testing.T) {
	for name, test := range map[string]struct {
		target workload.SyncTarget
		flags  []string
		want   int32
	}{
		"a new target":       {want: 2},
		"the stock plugin's": {target: workload.SyncTarget{ObjectMeta: metav1.ObjectMeta{UID: "1"}}, want: 1},
		"election off":       {flags: []string{"--syncer-arg=--leader_elect=False"}, want: 1},
		"off and on again":   {flags: []string{"--syncer-arg=--leader-elect=0", "--syncer-arg=--leader-elect"}, want: 2},
		"none":               {flags: []string{"--syncer-arg=--leader-elect=false", "--replicas=0"}, want: 0},
	} {
		s, err := flavour{}.settingsOf(&test.target)
		if err == nil {
			s, err = syncFlags(t, test.flags...).update(s)
		}
		if err != nil || s.Replicas != test.want {
			t.Errorf("%s: %d replicas, want %d: %v", name, s.Replicas, test.want, err)
		}
	}
	_, err := syncFlags(t, "--replicas=2").update(settings{SyncerArgs: []string{"--leader-elect=false"}})
	requireError(t, err, "use --replicas=1")
}

func TestManifestSuitsItsReplicasAndNamespace(t *testing.T) {
	target := workload.Identity{Cluster: "1qfugs714hb9wy2s", Name: "west", UID: "1"}
	texts := []string{"kind: PodDisruptionBudget", "/readyz?scope=election", "enforce: restricted", "type: Recreate"}
	for name, test := range map[string]struct {
		config manifestConfig
		want   []string
	}{
		"two":                {manifestConfig{replicas: 2, namespace: target.SyncerID()}, texts[:3]},
		"a chosen namespace": {manifestConfig{replicas: 3, namespace: "kube-system"}, texts[:2]},
		"none":               {manifestConfig{namespace: target.SyncerID()}, texts[2:3]},
		"election off":       {manifestConfig{replicas: 1, namespace: target.SyncerID(), args: []string{"--leader-elect=false"}}, texts[2:]},
	} {
		test.config.target = target
		data, err := renderManifest(test.config)
		got := slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return !bytes.Contains(data, []byte(text)) })
		if err != nil || !slices.Equal(got, test.want) {
			t.Errorf("%s: the manifest has %q, want %q: %v", name, got, test.want, err)
		}
	}
}
