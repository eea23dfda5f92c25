package doctor

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/cli/clitest"
	"github.com/syncer/syncer/internal/cli/kcp"
)

func TestBadArgumentsOfDoctorAndTraceAreNamed(t *testing.T) {
	clitest.RequireError(t, clitest.Execute(NewTraceCommand, "trace", "web", "-o", "yaml", "-n", "a/b", "--timeout=0"), "KIND/NAME", "--output", "--namespace", "--timeout")
	clitest.RequireError(t, clitest.Execute(NewTraceCommand, "trace", "deploy/a/b"), "cannot be the name")
	clitest.RequireError(t, clitest.Execute(NewTraceCommand, "trace", "deploy/a", "svc/b"), "KIND/NAME")
	clitest.RequireError(t, clitest.Execute(NewCommand, "doctor", "..", "--cluster-kubeconfig=/no/such/file"), "cannot be the name", "/no/such/file")
}

func TestKindsAreMatchedAsKubectlDoes(t *testing.T) {
	c := catalogue{resources: map[schema.GroupResource]metav1.APIResource{}}
	for _, r := range []metav1.APIResource{
		{Name: "services", Kind: "Service", ShortNames: []string{"svc"}}, {Group: "serving.example.com", Name: "services", Kind: "Service"},
		{Group: "a.example.com", Name: "mice", Kind: "Mouse"}, {Group: "b.example.com", Name: "mice", Kind: "Mouse"},
	} {
		c.resources[schema.GroupResource{Group: r.Group, Resource: r.Name}] = r
	}
	for typed, want := range map[string][]string{
		"SVC": {"services"}, "Service": {"services"}, "service.v1.serving.example.com": {"services.serving.example.com"},
		"mouse": {"mice.a.example.com", "mice.b.example.com"}, "gadget": nil,
	} {
		if got := c.matching(typed); !slices.Equal(got, want) {
			t.Errorf("%s means %v, want %v", typed, got, want)
		}
	}
}

// A server that takes requests and never answers must not hang a script, nor pass for a healthy one.
func TestASilentServerLeavesChecksUnmade(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/apis") {
			<-r.Context().Done()
			return
		}
		fmt.Fprint(w, `{"groups":[{"name":"apis.kcp.io","versions":[{"groupVersion":"apis.kcp.io/v1alpha1","version":"v1alpha1"}]}]}`)
	}))
	defer server.Close()
	flags := []string{"--kubeconfig=" + clitest.WriteFile(t, filepath.Join(t.TempDir(), "kubeconfig"), ""), "--server=" + server.URL + "/clusters/root"}
	for _, args := range [][]string{{"doctor", "--timeout=1s"}, {"doctor", "--request-timeout=200ms"}, {"trace", "deploy/web", "--timeout=1s"}} {
		start := time.Now()
		command := map[string]func(*kcp.Connection) *cobra.Command{"doctor": NewCommand, "trace": NewTraceCommand}[args[0]]
		if err := clitest.Execute(command, append(args, flags...)...); !errors.Is(err, ExitCode(3)) || time.Since(start) > 20*time.Second {
			t.Errorf("%v ended after %s with %v, want exit code 3", args, time.Since(start), err)
		}
	}
}
