//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

func TestPluginBindExplainsWhoCanAllowIt(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		env.Register(framework.TargetOptions{})
		tenant := env.NewWorkspace()
		tenant.Kubectl("create", "clusterrolebinding", "user", "--clusterrole=cluster-admin", "--user="+servers.UserName)
		user := tenant.AsUser()
		bind := fmt.Sprintf("bind %s --apiexports=%[1]s:kubernetes --timeout=0", env.Location.Path)
		pluginRefuses(t, user, bind, "you may not bind", "--clusterrole=workload-bind")

		env.Location.Kubectl("create", "clusterrolebinding", "user", "--clusterrole=workload-bind", "--user="+servers.UserName)
		framework.Eventually(t, "the user may bind", func() error {
			_, err := user.TryPlugin(strings.Fields(bind)...)
			return err
		})
		pluginRefuses(t, user, bind+" --timeout=2s", "to offer an API")
	})
}

func TestPluginBindKeepsTheSelectorAndRenewsClaims(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		env.Register(framework.TargetOptions{})
		tenant := env.NewWorkspace()
		binding := func(jsonPath string) string {
			return tenant.Kubectl("get", "apibinding", "kubernetes", "-o", "jsonpath="+jsonPath)
		}
		const selector = `{.metadata.annotations.workload\.kcp\.io/selector}`
		tenant.Bind("--timeout=0", "--selector=region = eu")
		tenant.Kubectl("patch", "apibinding", "kubernetes", "--type=json", "-p", `[{"op":"replace","path":"/spec/permissionClaims/1/state","value":"Rejected"}]`)
		tenant.Bind("--timeout=0")
		if got := binding(selector + " {.spec.permissionClaims[*].state}"); got != "region=eu Accepted Accepted Accepted Accepted" {
			t.Errorf("the binding has %q", got)
		}
		tenant.Bind("--timeout=0", "--selector=")
		if got := binding(selector); got != "" {
			t.Errorf("the selector is still %q", got)
		}
		pluginRefuses(t, tenant.Client, "bind root:elsewhere", "already binds "+env.Location.Path)
	})
}

func TestPluginBindReturnsOnceTheAPIsWork(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		env.Register(framework.TargetOptions{Lean: true, Resources: []string{"jobs"}}).StartSyncer(framework.SyncerOptions{})
		tenant := env.NewTenant()
		tenant.Kubectl("create", "deployment", "web", "--image=nginx")
		tenant.Kubectl("create", "job", "once", "--image=busybox")
		bindings := tenant.Kubectl("get", "apibindings", "-o", "name")
		pluginSays(t, tenant.Client, "bind "+env.Location.Path, "deployments.apps", "jobs.batch")
		if again := tenant.Kubectl("get", "apibindings", "-o", "name"); again != bindings {
			t.Errorf("binding again turned\n%s\ninto\n%s", bindings, again)
		}
		pluginSays(t, env.Location.Client, "list", " Ready ")
	})
}
