//go:build e2e && soak

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/syncer/syncer/test/framework"
)

// Each new namespace changes the shares of the others, just as those are starting their pods.
func TestSoakQuotaHoldsWhileNamespacesArrive(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		all := teams{scene: newScene(t, env, sceneOptions{})}
		pluginSays(t, env.Location.Client, "quota pods=30")
		apps := map[string]*scene{}
		for range 10 {
			apps[env.Unique("app")] = all.of(env.NewTenant("--timeout=4m"))
		}
		for app, s := range apps {
			for i := range 6 {
				newCheck(s, fmt.Sprint("part-", i)).up.create(deployments, strings.Replace(workloadYAML("Deployment", app, smallPodSpec), "spec: {", "spec: {replicas: 30, ", 1))
			}
		}
		// No pod is deleted, so an overshoot would stay.
		framework.Consistently(t, 30*time.Second, "each workspace runs thirty pods", func() error {
			for app, s := range apps {
				s.down("").awaitLabelled(pods, "app="+app, 30)
			}
			return nil
		})
	})
}
