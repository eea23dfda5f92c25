//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/diagnose"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
)

func annotateTarget(env *framework.Env, change string) {
	env.Location.Kubectl("annotate", "--overwrite", "synctarget", "west", change)
}

// grantedResources returns the resources that a manifest lets the syncer write.
func grantedResources(target *framework.Target) (resources []string) {
	role := target.Cluster.Kubectl("get", "clusterrole", target.SyncerID(), "-o", "jsonpath={.rules[*].resources[*]}")
	return strings.Fields(role)
}

func TestDamagedOrLostSettingsTakeNothingAway(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		operator := env.Location.Client
		s := newScene(t, env, sceneOptions{
			resources: []string{"poddisruptionbudgets"}, target: framework.TargetOptions{Flags: []string{"--kcp-namespace=syncers"}},
		})
		subjects := func() string {
			return operator.Kubectl("get", "clusterrolebinding", s.target.SyncerID(), "-o", "jsonpath={.subjects}")
		}
		granted, resources := subjects(), grantedResources(s.target)
		foreign := strings.Replace(s.target.Get().Annotations[workload.AnnotationSettings], s.target.Key(), "another", 1)

		for _, value := range []string{"{}", "", "false", `{"kcpNamespace":"default","replicas":1}`, foreign} {
			annotateTarget(env, workload.AnnotationSettings+"="+value)
			pluginRefuses(t, operator, "sync west --syncer-image=image --output-file=-", workload.AnnotationSettings, "remove it")
		}
		// A tenant does not wait for kinds that the defaults have and the target lacks.
		s.newTenant()
		paste(t, operator, diagnosis{t, operator, []string{"doctor"}}.finds(diagnose.Failed, "target", "another target").Fix)
		diagnosis{t, operator, []string{"doctor"}}.finds(diagnose.Warning, "target", workload.AnnotationSettings)
		s.newTenant()

		again := grantedResources(env.Register(framework.TargetOptions{}))
		for _, resource := range append(resources, "statefulsets") {
			if !slices.Contains(again, resource) {
				t.Errorf("the new manifest lacks %s: %v", resource, again)
			}
		}
		if now := subjects(); now != granted {
			t.Errorf("the rights in kcp went from %s to %s", granted, now)
		}
	})
}

func TestOnlyTheTwoModesAreADetachToThePlugin(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		target, operator := env.Register(framework.TargetOptions{Lean: true}), env.Location.Client
		doctor := diagnosis{t, operator, []string{"doctor"}}
		for _, value := range []string{"false", "", "orphn"} {
			annotateTarget(env, workload.AnnotationDetach+"="+value)
			if listed := operator.Plugin("list"); strings.Contains(listed, "Detaching") {
				t.Errorf("with detach=%q it lists:\n%s", value, listed)
			}
			pluginSays(t, operator, "uncordon west", "uncordoned")
			if value == "orphn" {
				doctor.finds(diagnose.Failed, "target", workload.AnnotationDetach, `"orphn"`)
				pluginRefuses(t, operator, "detach west --force", workload.AnnotationDetach, "--orphan")
			} else {
				doctor.finds(diagnose.OK, "target", "registered")
			}
			pluginSays(t, operator, "cordon west", "cordoned")
			pluginSays(t, operator, "sync west --syncer-image=image --output-file=-")
			if !target.Get().Spec.Unschedulable {
				t.Errorf("with detach=%q sync has undone a cordon", value)
			}
		}
		doctor.finds(diagnose.Warning, "target", "cordoned")
	})
}

// outliveNamespace leaves two Deployments that are being deleted without their namespace, as a kcp that is killed midway does.
func outliveNamespace(s *scene, name string) place {
	up := newCheck(s, name).up
	for _, deployment := range []string{"web", "db"} {
		up.create(deployments, deploymentYAML(deployment, 0))
		up.awaitText(deployments, deployment, "{.metadata.finalizers}", s.target.Finalizer())
	}
	s.syncer.Kill()
	s.up("").delete(namespaces, name)
	for _, deployment := range []string{"web", "db"} {
		up.awaitText(deployments, deployment, "{.metadata.deletionTimestamp}", "T")
	}
	framework.Eventually(s.t, "the namespace is finalized", func() error {
		namespace, err := s.tenant.Kube.CoreV1().Namespaces().Get(s.t.Context(), name, metav1.GetOptions{})
		if err == nil {
			namespace.Spec.Finalizers, namespace.Finalizers = nil, nil
			_, err = s.tenant.Kube.CoreV1().Namespaces().Finalize(s.t.Context(), namespace, metav1.UpdateOptions{})
		}
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
	s.up("").awaitGone(namespaces, name)
	return up
}

func TestForcedDetachFreesSourcesThatOutlivedTheirNamespace(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s, operator := newScene(t, env, sceneOptions{}), env.Location.Client
		up := outliveNamespace(s, "shop")
		diagnosis{t, operator, []string{"doctor", "--stuck-after=0"}}.finds(diagnose.Failed, "outlived", "|shop/web", "|shop/db")
		diagnosis{t, s.tenant.Client, []string{"doctor"}}.finds(diagnose.Failed, "object", "shop/deployments.apps/web", "outlived its namespace")
		found := diagnosis{t, s.tenant.Client, []string{"trace", "deploy/web", "-n", "shop"}}.finds(diagnose.Failed, "outlived", "shop")

		if env.IsV011() {
			// Its virtual workspace lets nobody make a namespace.
			pluginSays(t, operator, "detach west --force", "west detached", "create namespace shop", "delete namespace shop")
			paste(t, s.tenant.Client, found.Fix)
		} else {
			pluginSays(t, operator, "detach west --force", "west detached")
		}
		up.awaitGone(deployments, "web")
		up.awaitGone(deployments, "db")
		s.up("").awaitGone(namespaces, "shop")
	})
}
