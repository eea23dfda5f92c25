package bind

import (
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/syncer/syncer/internal/cli/clitest"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestClaimsFollowTheServedVersion(t *testing.T) {
	for _, test := range []struct {
		served           []string
		version, binding string
	}{
		{[]string{"v1alpha2", "v1alpha1"}, "v1alpha1", `{"all":true,"resource":"namespaces","state":"Accepted"}`},
		{[]string{"v1alpha2"}, "v1alpha2", `{"resource":"namespaces","selector":{"matchAll":true},"state":"Accepted","verbs":["*"]}`},
	} {
		url, created := clitest.EmptyKCP(t, test.served...)
		kubeconfig := clitest.WriteFile(t, filepath.Join(t.TempDir(), "empty"), "")
		if err := clitest.Execute(NewCommand, "bind", "root:locations", "--timeout=0", "--kubeconfig="+kubeconfig, "--server="+url); err != nil {
			t.Fatal(err)
		}
		clitest.RequireClaims(t, <-created, test.version, test.binding)
	}
}

func TestEventsAreAcceptedOnRequest(t *testing.T) {
	url, created := clitest.EmptyKCP(t, "v1alpha1")
	kubeconfig := clitest.WriteFile(t, filepath.Join(t.TempDir(), "empty"), "")
	if err := clitest.Execute(NewCommand, "bind", "root:locations", "--events", "--timeout=0", "--kubeconfig="+kubeconfig, "--server="+url); err != nil {
		t.Fatal(err)
	}
	if claims := (<-created).Spec.PermissionClaims; len(claims) != 5 || string(claims[4]) != `{"all":true,"resource":"events","state":"Accepted"}` {
		t.Errorf("the claims are %s", claims)
	}
}

func TestOnlyExportsThatAllTargetsServeAreBound(t *testing.T) {
	target := func(exports ...workload.ExportReference) *workload.SyncTarget {
		return &workload.SyncTarget{Spec: workload.SyncTargetSpec{SupportedAPIExports: exports}}
	}
	own, other := workload.ExportReference{Export: "kubernetes"}, workload.ExportReference{Path: "root:b", Export: "widgets"}
	got := commonExports("root:a", []*workload.SyncTarget{target(other, own), target(own)})
	if diff := cmp.Diff([]kcp.ExportReference{{Path: "root:a", Name: "kubernetes"}}, got); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]kcp.ExportReference{kcp.RootCompute}, commonExports("root:a", nil)); diff != "" {
		t.Error(diff)
	}
}

func TestBadFlagsAreReportedTogether(t *testing.T) {
	clitest.RequireError(t, clitest.Execute(NewCommand, "bind", "root/x", "-l", "a in", "--namespace-selector=%"), `"root/x"`, "--selector", "--namespace-selector")
}
