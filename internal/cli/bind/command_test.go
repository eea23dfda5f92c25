package bind

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/syncer/syncer/internal/cli/clitest"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/pkg/apis/workload"
)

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
