// Package tenanthooks checks a tenant's webhooks through an installation's life, alike on the simulated node and on the real one.
package tenanthooks

import (
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/pki"
	"github.com/syncer/syncer/test/framework/servers"
	"github.com/syncer/syncer/test/tenanthooks/hookserver"
)

const (
	// Namespace runs the webhooks, which select the namespace Watched.
	Namespace, Watched = "hooks", "watched"
	// patience allows for an emulated processor.
	patience = 5 * time.Minute
)

// Scene is a location with a gateway and two tenants, of which Owner has the webhooks.
type Scene struct {
	T            *testing.T
	Env          *framework.Env
	Target       *framework.Target
	Owner, Other *framework.Workspace
	// Image runs hookserver.Handler on WEBHOOK_PORT. Without one the test serves it, and plays the kubelet for its pod.
	Image string

	authority *pki.Authority
	values    string
}

// Install makes the namespaces, and installs the chart.
func (s *Scene) Install() {
	var err error
	s.authority, err = pki.NewAuthority()
	framework.Must(s.T, err)
	pair, err := s.authority.ServerAt("hooks." + Namespace + ".svc")
	framework.Must(s.T, err)
	port := "8443"
	if s.Image == "" {
		port = s.serve(pair)
	}
	s.values = fmt.Sprintf("--set-string=image=%s,port=%s,ca=%s,certificate=%s,key=%s", s.image(), port, encode(s.authority.PEM), encode(pair.Certificate), encode(pair.Key))
	for _, tenant := range []*framework.Workspace{s.Owner, s.Other} {
		tenant.Apply(`{apiVersion: v1, kind: Namespace, metadata: {name: `+Watched+`, labels: {hooks: first}}}`, "--validate=false")
	}
	s.helm("install", "first")
	s.injectIntoCRD(s.authority.PEM)
	s.AwaitServer(s.Target)
}

var encode = base64.StdEncoding.EncodeToString

func (s *Scene) image() string { return cmp.Or(s.Image, "simulated") }

// helm has the webhooks select the namespaces with that value of the label hooks.
func (s *Scene) helm(verb, selects string) {
	_, err := s.Owner.TryHelm(verb, "hooks", servers.Path("test", "tenanthooks", "chart"), "--namespace="+Namespace, "--create-namespace", s.values+",selects="+selects)
	framework.Must(s.T, err)
}

func (s *Scene) serve(pair pki.Pair) (port string) {
	certificate, err := tls.X509KeyPair(pair.Certificate, pair.Key)
	framework.Must(s.T, err)
	server := httptest.NewUnstartedServer(hookserver.Handler())
	server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{certificate}}, log.New(io.Discard, "", 0)
	server.StartTLS()
	s.T.Cleanup(server.Close)
	_, port, _ = net.SplitHostPort(server.Listener.Addr().String())
	return port
}

// AwaitServer waits until the webhooks' pod is ready on a target.
func (s *Scene) AwaitServer(target *framework.Target) {
	pods := target.Cluster.Kube.CoreV1().Pods(target.DownstreamNamespace(s.Owner, Namespace))
	s.await("the webhooks' pod is ready", func() error {
		list, err := pods.List(s.T.Context(), metav1.ListOptions{})
		if err != nil || len(list.Items) != 1 {
			return fmt.Errorf("there is not one pod: %w", err)
		}
		if s.Image == "" {
			const running = `{"status":{"phase":"Running","podIP":"127.0.0.1","conditions":[{"type":"Ready","status":"True"}]}}`
			_, err = pods.Patch(s.T.Context(), list.Items[0].Name, types.MergePatchType, []byte(running), metav1.PatchOptions{}, "status")
		} else if list.Items[0].Status.Phase != corev1.PodRunning {
			err = fmt.Errorf("its status is %+v", list.Items[0].Status)
		}
		return err
	})
}

func (s *Scene) await(what string, check func() error) {
	s.T.Helper()
	framework.Within(s.T, patience, what, check)
}

// Object is one in the namespace Watched.
type Object struct {
	Resource schema.GroupVersionResource
	YAML     string
}

var (
	deployments = appsv1.SchemeGroupVersion.WithResource("deployments")
	gadgets     = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "gadgets"}
)

// ConfigMap returns an object of kcp's own kinds. The labels are in flow style.
func ConfigMap(labels string) Object {
	return Object{corev1.SchemeGroupVersion.WithResource("configmaps"), `{apiVersion: v1, kind: ConfigMap, metadata: {name: one, labels: {` + labels + `}}}`}
}

func gadget(labels string) Object {
	return Object{gadgets, `{apiVersion: example.com/v1, kind: Gadget, metadata: {name: one, labels: {` + labels + `}}, size: 3}`}
}

// Deployment returns an object of an exported kind.
func (s *Scene) Deployment(name, labels, podLabels string) Object {
	return Object{deployments, fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s, labels: {%[2]s}}, spec: {selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s, %[3]s}}, spec: {terminationGracePeriodSeconds: 1, containers: [{name: app, image: %[4]q}]}}}}`, name, labels, podLabels, s.image())}
}

func (s *Scene) create(tenant *framework.Workspace, o Object, dryRun ...string) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	framework.Must(s.T, yaml.Unmarshal([]byte(o.YAML), object))
	return tenant.Dynamic.Resource(o.Resource).Namespace(Watched).Create(s.T.Context(), object, metav1.CreateOptions{DryRun: dryRun})
}

// AwaitRefused waits until the owner's dry run is refused with a text.
func (s *Scene) AwaitRefused(o Object, text string) {
	s.T.Helper()
	s.await(o.Resource.Resource+" are refused with "+text, func() error {
		if _, err := s.create(s.Owner, o, metav1.DryRunAll); err == nil || !strings.Contains(err.Error(), text) {
			return fmt.Errorf("the error is %w", err)
		}
		return nil
	})
}

// AwaitSeen waits until the owner's dry run is accepted, and the label that the webhook sets has a value.
func (s *Scene) AwaitSeen(o Object, want string) {
	s.T.Helper()
	s.await(o.Resource.Resource+" are labelled "+want, func() error {
		made, err := s.create(s.Owner, o, metav1.DryRunAll)
		if err == nil && made.GetLabels()["seen-in"] != want {
			err = fmt.Errorf("the labels are %v", made.GetLabels())
		}
		return err
	})
}

// awaitPod waits for the one pod in the cluster of a tenant's Deployment.
func (s *Scene) awaitPod(tenant *framework.Workspace, app string) (pod corev1.Pod) {
	s.T.Helper()
	pods := s.Target.Cluster.Kube.CoreV1().Pods(s.Target.DownstreamNamespace(tenant, Watched))
	s.await("a pod of "+app+" runs", func() error {
		list, err := pods.List(s.T.Context(), metav1.ListOptions{LabelSelector: "app=" + app, FieldSelector: "status.phase=Running"})
		if err != nil || len(list.Items) != 1 {
			return fmt.Errorf("there is not one (%w), and the events are:\n%s", err, s.Target.Cluster.Kubectl("events", "-n", s.Target.DownstreamNamespace(tenant, Watched)))
		}
		pod = list.Items[0]
		return nil
	})
	return pod
}
