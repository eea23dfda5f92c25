package dns

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/fakeapi"
)

const westsResolver = "kcp-resolver-xptjrvsn"

func (f *fixture) startShared() {
	f.shares = true
	f.start()
	f.settle()
}

// portsOf waits until a workspace's Service leads to the shared resolver, and returns the ports there.
func (f *fixture) portsOf(cluster string) (ports []int32) {
	f.t.Helper()
	name := resolverName(west, cluster)
	fakeapi.Eventually(f.t, "the Service leads to the shared resolver", func() bool {
		service := fakeapi.Get[corev1.Service](f.cluster, servicesPath, name)
		return service != nil && service.Spec.Selector["app"] == westsResolver && fakeapi.Get[corev1.ConfigMap](f.cluster, configMapsPath, name) != nil
	})
	policy := fakeapi.Get[networkingv1.NetworkPolicy](f.cluster, policiesPath, name+portPolicySuffix).Spec
	for i, port := range fakeapi.Get[corev1.Service](f.cluster, servicesPath, name).Spec.Ports {
		if ports = append(ports, port.TargetPort.IntVal); *policy.Ingress[0].Ports[i].Port != port.TargetPort {
			f.t.Errorf("the Service leads to %v, and the policy opens %v", port, policy.Ingress[0].Ports[i])
		}
	}
	if from := policy.Ingress[0].From; len(from) != 1 || from[0].NamespaceSelector.MatchLabels[workload.LabelTenant] != west.TenantID(cluster) {
		f.t.Errorf("the policy admits %v", from)
	}
	return ports
}

func (f *fixture) add(cluster string) []int32 {
	f.t.Helper()
	fakeapi.Eventually(f.t, "the workspace has an address", func() bool {
		_, err := f.Address(f.t.Context(), cluster)
		return err == nil
	})
	return f.portsOf(cluster)
}

func TestWorkspacesShareOneResolverAndNoPort(t *testing.T) {
	f := newFixture(t)
	f.startShared()
	first, second := f.add(tenant), f.add("second")
	f.settle()
	f.stop()
	before := f.cluster.Count(fakeapi.Request.IsWrite)
	f.startShared()
	if again := f.add("second"); !slices.Equal(again, second) || f.cluster.Count(fakeapi.Request.IsWrite) != before {
		t.Errorf("a restart wrote, and moved %v to %v", second, again)
	}
	f.Release("second")
	f.awaitNone(policiesPath, resolverName(west, "second")+portPolicySuffix)
	if got := fmt.Sprint(first, second, f.add("third")); got != "[10000 10000 10001] [10002 10002 10003] [10004 10004 10005]" {
		t.Errorf("the ports are %s", got)
	}
	made := f.cluster.Count(func(r fakeapi.Request) bool { return r.Verb == "create" && r.Collection == deploymentsPath })
	if replicas := *fakeapi.Get[appsv1.Deployment](f.cluster, deploymentsPath, westsResolver).Spec.Replicas; made != 1 || replicas != 2 {
		t.Errorf("%d Deployments were made, and the shared one has %d replicas", made, replicas)
	}
}

func (f *fixture) awaitNone(path, name string) {
	f.t.Helper()
	fakeapi.Eventually(f.t, name+" is gone", func() bool { return fakeapi.Get[kube.Object](f.cluster, path, name) == nil })
}

func (f *fixture) setReplicas(available int) {
	f.cluster.Put(deploymentsPath, fmt.Sprintf("{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, status: {availableReplicas: %d}}", westsResolver, available))
}

func (f *fixture) refuseConfigMaps(verb string) {
	f.cluster.SetHook(func(r fakeapi.Request) *apierrors.StatusError {
		if r.Verb == verb && r.Collection == configMapsPath {
			return apierrors.NewBadRequest("no")
		}
		return f.admit(r)
	})
}

func (f *fixture) leadsTo() string {
	return fakeapi.Get[corev1.Service](f.cluster, servicesPath, stockName).Spec.Selector["app"]
}

func TestOwnPodServesUntilTheSharedResolverCan(t *testing.T) {
	for obstacle, set := range map[string]func(f *fixture, present bool){
		"no replica is ready":  func(f *fixture, present bool) { f.setReplicas(map[bool]int{false: 1}[present]) },
		"the port is not open": func(f *fixture, present bool) { f.refuseConfigMaps(map[bool]string{true: "update"}[present]) },
		"a policy forbids it":  func(f *fixture, present bool) { f.policiesLag.Store(present) },
	} {
		f := newFixture(t)
		address := f.provision()
		f.stop()
		f.setReplicas(1)
		set(f, true)
		f.startShared()
		if resolvers, err := f.Resolvers(tenant); f.leadsTo() != stockName || len(resolvers) != 2 {
			t.Fatalf("while %s the Service leads to %s, and policies must allow %v: %v", obstacle, f.leadsTo(), resolvers, err)
		}
		set(f, false)
		f.portsOf(tenant)
		f.awaitObjects(2)
		f.awaitNone(policiesPath, stockName)
		if got := f.serviceAddress(); got != address || f.moves.Load() != 0 {
			t.Errorf("the address went from %s to %s", address, got)
		}
	}
}

func TestServiceIsLedBackWhenTheSharedResolverFails(t *testing.T) {
	f := newFixture(t)
	f.provision()
	f.stop()
	f.closing = time.Hour
	f.setReplicas(1)
	f.startShared()
	f.portsOf(tenant)
	f.setReplicas(0)
	fakeapi.Eventually(t, "the Service leads to the workspace's own pod", func() bool { return f.leadsTo() == stockName })
}

func TestFirstPodWaitsForItsPort(t *testing.T) {
	f := newFixture(t)
	f.refuseConfigMaps("create")
	f.startShared()
	fakeapi.Eventually(t, "the caller hears of the refusal", func() bool {
		address, err := f.Address(t.Context(), tenant)
		if err == nil {
			t.Fatalf("it got the address %s", address)
		}
		return apierrors.IsBadRequest(err)
	})
	f.refuseConfigMaps("")
	f.add(tenant)
}

func TestResolverThatCannotStartIsReported(t *testing.T) {
	f := newFixture(t)
	f.cluster.Put(deploymentsPath, fmt.Sprintf("{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, status: {conditions: [{type: ReplicaFailure, status: 'True'}]}}", westsResolver))
	f.startShared()
	fakeapi.Eventually(t, "the failure is reported", f.failing.Load)
}

func TestAddressSurvivesANewRegistration(t *testing.T) {
	const earlier = "kcp-dns-west-00000000-jyivahf8"
	f := newFixture(t)
	f.held = "10.96.7.7"
	for name, address := range map[string]string{earlier: f.held, "kcp-dns-east-11111111-jyivahf8": f.held} {
		f.cluster.Put(servicesPath, "{apiVersion: v1, kind: Service, metadata: {name: "+name+"}, spec: {clusterIP: "+address+"}}")
	}
	f.startShared()
	got := f.mustAddress()
	f.awaitNone(servicesPath, earlier)
	if deletes := f.cluster.Count(func(r fakeapi.Request) bool { return r.Verb == "delete" }); got != f.held || deletes != 1 {
		t.Errorf("the address is %s, after %d deletions", got, deletes)
	}
}

func TestNoRecordGivesTwoWorkspacesOnePort(t *testing.T) {
	var objects []*kube.Object
	for i, port := range []string{"10002", "10002", "10003", "", "5353", "40000", " 10004 "} {
		object := &kube.Object{}
		object.Name, object.Labels, object.Annotations = fmt.Sprint(i), map[string]string{labelResolver: westsResolver}, map[string]string{annotationPort: port}
		objects = append(objects, object)
	}
	var book portBook
	book.fill(objects, westsResolver)
	seen := map[int32]bool{}
	for i := range maxWorkspaces {
		_, err := book.assign(fmt.Sprint(i))
		port := book.of(fmt.Sprint(i))
		if err != nil || seen[port] || port%2 != 0 || port < firstPort || port >= 32767 {
			t.Fatalf("workspace %d got port %d: %v", i, port, err)
		}
		seen[port] = true
	}
	if _, err := book.assign("one too many"); err == nil || book.of("0") != 10002 || book.of("6") != 10004 {
		t.Errorf("the recorded ports became %d and %d, and one too many gave %v", book.of("0"), book.of("6"), err)
	}
}

func TestOwnPodOutlastsAListThatEndsInTheMiddleOfATurn(t *testing.T) {
	f := newFixture(t)
	f.provision()
	f.stop()
	writing := make(chan struct{})
	release := sync.OnceFunc(func() { close(writing) })
	f.delay = func(r *http.Request) {
		switch {
		case r.Method == http.MethodGet && (r.URL.Path == servicesPath || r.URL.Path == deploymentsPath):
			<-writing
		case r.Method == http.MethodPost && r.URL.Path == policiesPath:
			release()
			for cmp.Or(f.services.watchErr(), f.deployments.watchErr()) != nil && r.Context().Err() == nil {
				time.Sleep(time.Millisecond)
			}
		}
	}
	f.startShared()
	if fakeapi.Get[appsv1.Deployment](f.cluster, deploymentsPath, stockName) == nil || f.leadsTo() != stockName {
		t.Errorf("no replica of the shared resolver is ready, yet the workspace has lost its own pod, or is led to %s", f.leadsTo())
	}
}

func TestLostAddressIsNotReplacedBeforeThePodsAreKnown(t *testing.T) {
	f := newFixture(t)
	f.startShared()
	f.add(tenant)
	address := f.serviceAddress()
	f.stop()
	f.cluster.Delete(servicesPath, stockName)
	f.cluster.Delete(configMapsPath, stockName)
	f.startShared()
	f.held = address
	if f.add(tenant); f.serviceAddress() != address {
		t.Errorf("the address went from %s to %s", address, f.serviceAddress())
	}
}
