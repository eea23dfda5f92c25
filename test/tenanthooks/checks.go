package tenanthooks

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/twins"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/pki"
)

// CheckInstalled makes every check that leaves the webhooks working.
func (s *Scene) CheckInstalled() {
	s.checkAdmission()
	s.checkConversion()
	s.checkPods()
	s.checkOtherTenant("beside")
	s.checkTimeouts()
	s.checkInjectedCA()
	s.checkOnlyOwnServices()
	s.checkUpgrade()
}

func (s *Scene) checkAdmission() {
	for kind, object := range map[string]func(string) Object{
		"ConfigMap": ConfigMap, "Gadget": gadget, "Deployment": func(labels string) Object { return s.Deployment("one", labels, "") },
	} {
		s.AwaitRefused(object(`deny: "403"`), `admission webhook "validate.example.com" denied the request: no such `+kind+" in "+Watched)
		s.AwaitSeen(object(""), Watched)
	}
}

// checkConversion also shows that the rest of the CRD is as its tenant wrote it.
func (s *Scene) checkConversion() {
	stored := Object{gadgets, strings.Replace(gadget("").YAML, "name: one", "name: stored", 1)}
	if _, err := s.create(s.Owner, stored); !apierrors.IsAlreadyExists(err) {
		framework.Must(s.T, err)
	}
	s.await("a gadget is converted", func() error {
		converted, err := s.Owner.Dynamic.Resource(gadgets.GroupResource().WithVersion("v2")).Namespace(Watched).Get(s.T.Context(), "stored", metav1.GetOptions{})
		if err == nil && converted.Object["count"] != int64(3) {
			err = fmt.Errorf("it is %v", converted.Object)
		}
		return err
	})
	s.AwaitRefused(Object{gadgets, strings.Replace(gadget("").YAML, "size: 3", "size: 10", 1)}, "less than or equal to 9")
}

func (s *Scene) checkPods() {
	for _, o := range []Object{s.Deployment("web", "", ""), s.Deployment("unwanted", "", `deny: "403"`)} {
		_, err := s.create(s.Owner, o)
		framework.Must(s.T, err)
	}
	pod := s.awaitPod(s.Owner, "web")
	if len(pod.Spec.Containers) != 2 || pod.Labels["seen-in"] != Watched {
		s.T.Fatalf("the pod was not changed: %+v", pod)
	}
	app, sidecar := pod.Spec.Containers[0], pod.Spec.Containers[1]
	if *pod.Spec.AutomountServiceAccountToken || len(pod.Spec.Volumes) != 1 || len(app.Env) == 0 ||
		!equality.Semantic.DeepEqual(app.VolumeMounts, sidecar.VolumeMounts) || !equality.Semantic.DeepEqual(app.Env, sidecar.Env) {
		s.T.Errorf("the sidecar is not confined like the application: %+v", pod.Spec)
	}
	s.awaitField("deployment/unwanted", "{..message}", "denied the request: no such Pod in "+Watched)
	s.awaitField("pods", "{.items[*].status.containerStatuses[*].name}", "app sidecar")
}

func (s *Scene) awaitField(objects, path, text string) {
	s.T.Helper()
	s.await(objects+" say "+text, func() error {
		got, err := s.Owner.TryKubectl("get", objects, "-n", Watched, "-o", "jsonpath="+path)
		if err == nil && !strings.Contains(got, text) {
			err = fmt.Errorf("they say %q", got)
		}
		return err
	})
}

// checkOtherTenant has the same namespace and labels, and claims to be the owner.
func (s *Scene) checkOtherTenant(name string) {
	o := s.Deployment(name, `deny: "403"`, `deny: "403"`)
	o.YAML = strings.Replace(o.YAML, "metadata: {", fmt.Sprintf("metadata: {annotations: {%s: %q}, ", workload.AnnotationCluster, s.Owner.Cluster), 1)
	made, err := s.create(s.Other, o)
	framework.Must(s.T, err)
	if pod := s.awaitPod(s.Other, name); made.GetLabels()["seen-in"]+pod.Labels["seen-in"] != "" {
		s.T.Errorf("another tenant's webhook has seen %v or %v", made.GetLabels(), pod.Labels)
	}
}

func (s *Scene) checkTimeouts() {
	for _, object := range []func(string) Object{ConfigMap, func(labels string) Object { return s.Deployment("one", labels, "") }} {
		s.AwaitRefused(object("hang: Fail"), `failed calling webhook "fail.example.com"`)
		s.AwaitSeen(object("hang: Ignore"), Watched)
	}
}

// patch returns the object's new resourceVersion.
func (s *Scene) patch(resource schema.GroupResource, name, path, value string) string {
	s.T.Helper()
	patch := fmt.Appendf(nil, `[{"op":"add","path":%q,"value":%q}]`, path, value)
	// Helm's name keeps its later upgrade from a conflict, as it would on Kubernetes.
	object, err := s.Owner.Dynamic.Resource(resource.WithVersion("v1")).Patch(s.T.Context(), name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: "helm"})
	framework.Must(s.T, err)
	return object.GetResourceVersion()
}

func (s *Scene) injectIntoCRD(ca []byte) string {
	return s.patch(kube.CRDs, "gadgets.example.com", "/spec/conversion/webhook/clientConfig/caBundle", encode(ca))
}

// checkInjectedCA writes as a CA injector does, which would write again after any change that we made.
func (s *Scene) checkInjectedCA() {
	inject := func(ca []byte) string {
		return s.patch(kube.MutatingWebhooks, "hooks", "/webhooks/0/clientConfig/caBundle", encode(ca)) + " " + s.injectIntoCRD(ca)
	}
	wrong, err := pki.NewAuthority()
	framework.Must(s.T, err)
	inject(wrong.PEM)
	s.AwaitRefused(ConfigMap(""), "unknown authority")
	s.await("a conversion fails", func() error {
		if _, err := s.Owner.TryKubectl("get", "gadgets.v2.example.com", "stored", "-n", Watched); err == nil || !strings.Contains(err.Error(), "unknown authority") {
			return fmt.Errorf("the error is %w", err)
		}
		return nil
	})
	versions := inject(s.authority.PEM)
	s.AwaitSeen(ConfigMap(""), Watched)
	s.checkConversion()
	framework.Consistently(s.T, 3*time.Second, "the injector's writes change nothing", func() error {
		if now := inject(s.authority.PEM); now != versions {
			return fmt.Errorf("the versions went from %s to %s", versions, now)
		}
		return nil
	})
}

func (s *Scene) checkOnlyOwnServices() {
	const way = "/webhooks/0/clientConfig/service/"
	s.Owner.Apply(`{apiVersion: v1, kind: Service, metadata: {name: outside}, spec: {type: ExternalName, externalName: localhost, ports: [{port: 443}]}}`, "-n", Namespace)
	s.patch(kube.MutatingWebhooks, "hooks", way+"name", "outside")
	s.AwaitRefused(ConfigMap(""), "needs a selector")
	s.patch(kube.MutatingWebhooks, "hooks", way+"name", "hooks")
	s.patch(kube.MutatingWebhooks, "hooks", way+"namespace", s.Target.DownstreamNamespace(s.Owner, Namespace))
	s.AwaitRefused(ConfigMap(""), "not found in namespace")
	s.patch(kube.MutatingWebhooks, "hooks", way+"namespace", Namespace)
}

func (s *Scene) checkUpgrade() {
	s.helm("upgrade", "second")
	s.AwaitSeen(ConfigMap(""), "")
	s.AwaitSeen(s.Deployment("one", "", ""), "")
	s.Owner.Kubectl("label", "namespace", Watched, "hooks=second", "--overwrite")
	s.checkAdmission()
	s.checkConversion()
}

// CheckBrokenAndUninstalled takes the webhooks' pod away, and then the chart.
func (s *Scene) CheckBrokenAndUninstalled() {
	s.Owner.Kubectl("delete", "gadgets.v1.example.com", "stored", "-n", Watched)
	s.Owner.Kubectl("scale", "deployment/hooks", "--replicas=0", "-n", Namespace)
	s.AwaitRefused(s.Deployment("one", "", ""), "no endpoints available")
	s.Other.Kubectl("label", "namespace", Watched, "hooks=second", "--overwrite")
	s.checkOtherTenant("beside-broken")
	s.Owner.Kubectl("delete", "deployment/web", "-n", Watched, "--cascade=foreground", "--timeout=4m")
	s.Owner.Kubectl("delete", "namespace", Watched, "--timeout=4m")

	s.Owner.Helm("uninstall", "hooks", "-n", Namespace)
	for _, client := range []*framework.Client{s.Owner.Client, s.Env.Location.Client, s.Target.Cluster.Client} {
		s.await("no twin is left", func() error {
			left, err := client.TryKubectl("get", "mutatingwebhookconfigurations,validatingwebhookconfigurations", "-o", "name", "-l", twins.Label+"="+s.Owner.Cluster)
			if left != "" {
				return errors.New(left)
			}
			return err
		})
	}
}
