package setquota

import (
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/syncer/syncer/internal/cli/clitest"
	"github.com/syncer/syncer/internal/quota"
)

// execute has no kubeconfig, so arguments that are taken by mistake reach no server.
func execute(t *testing.T, args ...string) error {
	return clitest.Execute(NewCommand, append([]string{"quota", "--kubeconfig", filepath.Join(t.TempDir(), "missing")}, args...)...)
}

func TestArgumentsAreTakenAsTyped(t *testing.T) {
	before := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("5")}
	for want, args := range map[string][]string{
		"pods=5":                  nil,
		"pods=5 cpu=4 memory=8Gi": {"\uFEFFCPU=4,", "Memory=8Gi\r\n"},
		"pods=20 cpu=500m":        {"pods", "=", "20", "requests.cpu = 0.5"},
		"pods=unlimited":          {"pods=Unlimited"},
		"objects=9":               {"pods-", "storage-", "objects=9"},
		"pods=7":                  {"pods-", "pods=7"},
	} {
		o := &options{workspace: " :Root:Search"}
		err := o.complete(args)
		if got := quota.Format(o.apply(before)); err != nil || got != want || o.workspace != "root:search" {
			t.Errorf("%q gives %q for %q (%v), want %q", args, got, o.workspace, err, want)
		}
	}
}

func TestEveryMistakeNamesTheWayOut(t *testing.T) {
	err := execute(t, "root:search", "cpus=4", "memory=8GB", "pods=-3", "objects-=1", "--for=root/search")
	clitest.RequireError(t, err, `"root:search" is neither LIMIT=AMOUNT`, "name a workspace with --for", `"cpus" is none of cpu, memory`,
		"memory must be a quantity such as", "pods must be at least 0", `"objects-=1" is neither`, "such as root:locations")
}

func TestEmptyWorkspaceDoesNotSetTheDefault(t *testing.T) {
	clitest.RequireError(t, execute(t, "--for=", "pods=1"), "--for is empty")
}
