//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

func bindExplainsWhoCanAllowIt(s *scene) {
	tenant := s.env.NewWorkspace()
	tenant.Kubectl("create", "clusterrolebinding", "user", "--clusterrole=cluster-admin", "--user="+servers.UserName)
	user := tenant.AsUser()
	bind := fmt.Sprintf("bind %s --apiexports=%[1]s:kubernetes --timeout=0", s.env.Location.Path)
	pluginRefuses(s.t, user, bind, "you may not bind", "--clusterrole=workload-bind")

	s.env.Location.Kubectl("create", "clusterrolebinding", "user", "--clusterrole=workload-bind", "--user="+servers.UserName)
	framework.Eventually(s.t, "the user may bind", func() error {
		_, err := user.TryPlugin(strings.Fields(bind)...)
		return err
	})
	pluginRefuses(s.t, user, bind+" --timeout=2s", "to offer an API")
}

func bindKeepsTheSelectorAndRenewsClaims(s *scene) {
	tenant := s.env.NewWorkspace()
	binding := func(jsonPath string) string {
		return tenant.Kubectl("get", "apibinding", "kubernetes", "-o", "jsonpath="+jsonPath)
	}
	const selector = `{.metadata.annotations.workload\.kcp\.io/selector}`
	tenant.Bind("--timeout=0", "--selector=region = eu")
	tenant.Kubectl("patch", "apibinding", "kubernetes", "--type=json", "-p", `[{"op":"replace","path":"/spec/permissionClaims/1/state","value":"Rejected"}]`)
	tenant.Bind("--timeout=0")
	if got := binding(selector + " {.spec.permissionClaims[*].state}"); got != "region=eu Accepted Accepted Accepted Accepted" {
		s.t.Errorf("the binding has %q", got)
	}
	tenant.Bind("--timeout=0", "--selector=")
	if got := binding(selector); got != "" {
		s.t.Errorf("the selector is still %q", got)
	}
	pluginRefuses(s.t, tenant.Client, "bind root:elsewhere", "already binds "+s.env.Location.Path)
}

// bindReturnsOnceTheAPIsWork needs a tenant that was bound a moment ago.
func bindReturnsOnceTheAPIsWork(s *scene) {
	s.tenant.Kubectl("create", "deployment", "web", "--image=nginx")
	s.tenant.Kubectl("create", "job", "once", "--image=busybox")
	bindings := s.tenant.Kubectl("get", "apibindings", "-o", "name")
	pluginSays(s.t, s.tenant.Client, "bind "+s.env.Location.Path, "deployments.apps", "jobs.batch")
	if again := s.tenant.Kubectl("get", "apibindings", "-o", "name"); again != bindings {
		s.t.Errorf("binding again turned\n%s\ninto\n%s", bindings, again)
	}
	pluginSays(s.t, s.env.Location.Client, "list", " Ready ")
}
