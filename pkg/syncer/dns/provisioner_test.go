package dns

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/test/fakeapi"
)

const (
	tenant          = "2x8ab3kq0mzt7c1d"
	stockName       = "kcp-dns-west-xptjrvsn-jyivahf8"
	servicesPath    = "/api/v1/namespaces/syncer/services"
	configMapsPath  = "/api/v1/namespaces/syncer/configmaps"
	deploymentsPath = "/apis/apps/v1/namespaces/syncer/deployments"
	policiesPath    = "/apis/networking.k8s.io/v1/namespaces/syncer/networkpolicies"
)

var (
	west           = workload.Identity{Cluster: "1qfugs714hb9wy2s", Name: "west", UID: "8f597d08-4a75-44e7-847a-fd87c05fbe19"}
	shopNamespaces = map[string]string{"shop": "kcp-shop"}
	deletablePaths = []string{
		servicesPath, configMapsPath, deploymentsPath, "/api/v1/namespaces/syncer/serviceaccounts",
		"/apis/rbac.authorization.k8s.io/v1/namespaces/syncer/roles", "/apis/rbac.authorization.k8s.io/v1/namespaces/syncer/rolebindings",
	}
)

type fixture struct {
	*Provisioner
	t       *testing.T
	cluster *fakeapi.Server
	stop    func()
	// refuseServices and addressesTaken make the cluster refuse any Service, or one that asks for its address.
	refuseServices, addressesTaken atomic.Bool
	allocated, moves               atomic.Int32
	failing                        atomic.Bool
	// shares also lifts the stock RBAC's limits, and held is the address that the tenant's pods ask.
	shares  bool
	held    string
	closing time.Duration
	// policiesLag is true while the tenant's own policies do not allow the shared resolver.
	policiesLag atomic.Bool
	// delay, if set, is called before each request is sent.
	delay func(*http.Request)
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, cluster: fakeapi.Start(t)}
	f.cluster.SetHook(f.admit)
	return f
}

// admit has the stock RBAC's limits, and allocates addresses.
func (f *fixture) admit(r fakeapi.Request) *apierrors.StatusError {
	createsService := r.Verb == "create" && r.Collection == servicesPath
	if !f.shares && r.Collection == policiesPath && (r.Verb == "get" || r.Verb == "update" || r.Verb == "delete") || createsService && f.refuseServices.Load() {
		return apierrors.NewForbidden(schema.GroupResource{Resource: r.Resource()}, r.Name, errors.New(`User "syncer" cannot`))
	}
	if !createsService {
		return nil
	}
	if address, _, _ := unstructured.NestedString(r.Object.Object, "spec", "clusterIP"); address == "" {
		_ = unstructured.SetNestedField(r.Object.Object, fmt.Sprint("10.96.0.", f.allocated.Add(1)), "spec", "clusterIP")
	} else if f.addressesTaken.Load() {
		return apierrors.NewInvalid(schema.GroupKind{Kind: "Service"}, r.Name, nil)
	}
	return nil
}

func (f *fixture) start() {
	cluster := f.cluster.Config()
	if delay := f.delay; delay != nil {
		cluster.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return fakeapi.Transport(func(r *http.Request) (*http.Response, error) {
				delay(r)
				return next.RoundTrip(r)
			})
		})
	}
	var err error
	f.Provisioner, err = NewProvisioner(Config{
		Downstream: cluster, Target: west, Namespace: "syncer", Image: "syncer:new",
		Report:          func(err error) { f.failing.Store(err != nil) },
		OnAddressChange: func(string) { f.moves.Add(1) },
		Shared:          f.shares, MayPatchPolicies: f.shares, HeldAddress: func(context.Context, string) (string, error) { return f.held, nil },
		PoliciesCurrent: func(context.Context, string) bool { return !f.policiesLag.Load() },
	})
	must(f.t, err)
	f.pauses = pauses{opening: 50 * time.Millisecond, closing: f.closing}
	f.SetNamespaces(tenant, shopNamespaces)
	f.stop = fakeapi.Run(f.t, f.Run)
}

func (f *fixture) mustAddress() string {
	f.t.Helper()
	address, err := f.Address(f.t.Context(), tenant)
	must(f.t, err)
	return address
}

func (f *fixture) awaitObjects(want int) {
	f.t.Helper()
	fakeapi.Eventually(f.t, fmt.Sprint(want, " of the resolver's objects exist"), func() bool {
		count := 0
		for _, path := range deletablePaths {
			if fakeapi.Get[metav1.PartialObjectMetadata](f.cluster, path, stockName) != nil {
				count++
			}
		}
		return count == want
	})
}

func (f *fixture) provision() string {
	f.t.Helper()
	f.start()
	address := f.mustAddress()
	f.awaitObjects(len(deletablePaths))
	return address
}

// settle waits until every cache is listed and the work that this causes is done.
func (f *fixture) settle() {
	f.t.Helper()
	for _, part := range f.parts {
		fakeapi.Eventually(f.t, "the caches are listed", func() bool { return part.watchErr() == nil })
	}
	time.Sleep(200 * time.Millisecond)
}

func (f *fixture) serviceAddress() string {
	return fakeapi.Get[corev1.Service](f.cluster, servicesPath, stockName).Spec.ClusterIP
}

func TestWorkspaceWithoutPodsCostsNoResolver(t *testing.T) {
	f := newFixture(t)
	f.start()
	f.settle()
	if writes := f.cluster.Count(fakeapi.Request.IsWrite); writes != 0 {
		t.Errorf("%d writes", writes)
	}
}

func TestConcurrentCallersShareOneRequest(t *testing.T) {
	for _, refused := range []bool{false, true} {
		f := newFixture(t)
		f.refuseServices.Store(refused)
		f.start()
		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() {
				if address, err := f.Address(t.Context(), tenant); (err != nil) != refused || !refused && address != "10.96.0.1" {
					t.Errorf("Address() = %q, %v", address, err)
				}
			})
		}
		callers.Wait()
		if n := f.cluster.Count(func(r fakeapi.Request) bool { return r.Verb == "create" && r.Collection == servicesPath }); n != 1 {
			t.Errorf("%d creations, want 1", n)
		}
	}
}

func TestFailureIsReportedAndClears(t *testing.T) {
	f := newFixture(t)
	f.refuseServices.Store(true)
	f.start()
	if _, err := f.Address(t.Context(), tenant); !apierrors.IsForbidden(err) {
		t.Errorf("Address() = %v", err)
	}
	fakeapi.Eventually(t, "the failure is reported", f.failing.Load)
	f.refuseServices.Store(false)
	f.awaitObjects(len(deletablePaths))
	fakeapi.Eventually(t, "the failure clears", func() bool { return !f.failing.Load() })
}

func TestRoleThatTheClusterHasYetToLearnOfIsNoFailure(t *testing.T) {
	for age, wantFailure := range map[time.Duration]bool{0: false, time.Hour: true} {
		f := newFixture(t)
		var refusals atomic.Int32
		f.cluster.SetHook(func(r fakeapi.Request) *apierrors.StatusError {
			if r.Verb == "create" && r.Resource() == "rolebindings" {
				refusals.Add(1)
				return apierrors.NewNotFound(schema.GroupResource{Resource: r.Resource()}, r.Name)
			}
			return f.admit(r)
		})
		f.cluster.Put("/apis/rbac.authorization.k8s.io/v1/namespaces/syncer/roles", fmt.Sprintf(
			"{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %s, creationTimestamp: %q}}", stockName, time.Now().Add(-age).Format(time.RFC3339)))
		f.start()
		f.settle()
		refusals.Store(0)
		fakeapi.Eventually(t, "the binding is tried again", func() bool {
			f.Refresh()
			return refusals.Load() > 1
		})
		if f.failing.Load() != wantFailure {
			t.Errorf("with a Role that is %s old, failing is %t", age, !wantFailure)
		}
	}
}

func TestNamespacesReachTheConfigMap(t *testing.T) {
	f := newFixture(t)
	f.provision()
	f.SetNamespaces(tenant, map[string]string{"blog": "kcp-blog"})
	fakeapi.Eventually(t, "only the new namespace is mapped", func() bool {
		data := fakeapi.Get[corev1.ConfigMap](f.cluster, configMapsPath, stockName).Data
		return len(data) == 1 && data["blog"] == "kcp-blog"
	})
}

func TestRestartWritesNothing(t *testing.T) {
	f := newFixture(t)
	address := f.provision()
	f.settle()
	f.stop()
	before := f.cluster.Count(fakeapi.Request.IsWrite)
	f.start()
	if again := f.mustAddress(); again != address {
		t.Errorf("the address went from %s to %s", address, again)
	}
	f.settle()
	if writes := f.cluster.Count(fakeapi.Request.IsWrite) - before; writes != 0 {
		t.Errorf("%d writes", writes)
	}
}

func TestStockResolverIsAdoptedInPlace(t *testing.T) {
	f := newFixture(t)
	f.cluster.Put(servicesPath, "{apiVersion: v1, kind: Service, metadata: {name: "+stockName+"}, spec: {clusterIP: 10.96.7.7}}")
	f.cluster.Put(deploymentsPath, "{apiVersion: apps/v1, kind: Deployment, metadata: {name: "+stockName+"}, "+
		"spec: {template: {spec: {imagePullSecrets: [{name: registry}], containers: [{name: kcp-dns, image: 'syncer:old'}]}}}}")
	f.start()
	f.awaitObjects(len(deletablePaths))
	fakeapi.Eventually(t, "the image is ours and the pull Secret is kept", func() bool {
		pod := fakeapi.Get[appsv1.Deployment](f.cluster, deploymentsPath, stockName).Spec.Template.Spec
		return pod.Containers[0].Image == "syncer:new" && len(pod.ImagePullSecrets) == 1
	})
	if address := f.mustAddress(); address != "10.96.7.7" {
		t.Errorf("the address is %s", address)
	}
}

func TestDeletedObjectsReturnWithTheOldAddress(t *testing.T) {
	f := newFixture(t)
	address := f.provision()
	for _, path := range deletablePaths {
		f.cluster.Delete(path, stockName)
	}
	f.awaitObjects(len(deletablePaths))
	if got := f.serviceAddress(); got != address || f.moves.Load() != 0 {
		t.Errorf("the address went from %s to %s, with %d notices", address, got, f.moves.Load())
	}
}

func TestServiceDeletedWhileStoppedKeepsItsAddress(t *testing.T) {
	f := newFixture(t)
	address := f.provision()
	f.settle()
	f.stop()
	f.cluster.Delete(servicesPath, stockName)
	if got := f.provision(); got != address {
		t.Errorf("the address went from %s to %s", address, got)
	}
}

func TestAddressThatIsFreedLateIsKept(t *testing.T) {
	f := newFixture(t)
	address := f.provision()
	f.addressesTaken.Store(true)
	f.cluster.SetHook(func(r fakeapi.Request) *apierrors.StatusError {
		refusal := f.admit(r)
		if refusal != nil && apierrors.IsInvalid(refusal) {
			f.addressesTaken.Store(false)
		}
		return refusal
	})
	f.cluster.Delete(servicesPath, stockName)
	f.awaitObjects(len(deletablePaths))
	if got := f.serviceAddress(); got != address || f.addressesTaken.Load() {
		t.Errorf("the address went from %s to %s", address, got)
	}
}

func TestNoCallerWaitsForATakenAddress(t *testing.T) {
	f := newFixture(t)
	address := f.provision()
	f.addressesTaken.Store(true)
	f.cluster.Delete(servicesPath, stockName)
	fakeapi.Eventually(t, "a caller is told to come back", func() bool {
		got, err := f.Address(t.Context(), tenant)
		if err == nil && got != address {
			t.Fatalf("it waited for the new address %s", got)
		}
		return errors.As(err, new(retry.Later))
	})
}

func TestNewAddressIsAnnounced(t *testing.T) {
	f := newFixture(t)
	address := f.provision()
	f.addressesTaken.Store(true)
	f.cluster.Delete(servicesPath, stockName)
	fakeapi.Eventually(t, "the change is announced", func() bool { return f.moves.Load() == 1 })
	if got := f.mustAddress(); got == address || got != f.serviceAddress() {
		t.Errorf("Address() = %s, and the Service has %s", got, f.serviceAddress())
	}
}

func TestReleaseDeletesWhatTheStockRBACAllows(t *testing.T) {
	f := newFixture(t)
	f.provision()
	f.Release(tenant)
	f.awaitObjects(0)
	fakeapi.Eventually(t, "the workspace is forgotten", func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return len(f.workspaces) == 0
	})
	if f.failing.Load() {
		t.Error("the NetworkPolicy that may not be deleted counts as a failure")
	}
	f.mustAddress()
	f.awaitObjects(len(deletablePaths))
}

func TestLongTargetNameStillGivesAServiceName(t *testing.T) {
	long := west
	long.Name = strings.Repeat("a", 43)
	name := resolverName(long, tenant)
	if problems := validation.IsDNS1035Label(name); len(problems) > 0 || name == resolverName(long, "another") {
		t.Errorf("%s: %v", name, problems)
	}
}

func TestRefusedRequestsDoNotGrowWithTheWorkspaces(t *testing.T) {
	const workspaces = 100
	f := newFixture(t)
	f.refuseServices.Store(true)
	f.start()
	f.settle()
	for i := range workspaces {
		if _, err := f.Address(t.Context(), fmt.Sprint("workspace", i)); !apierrors.IsForbidden(err) {
			t.Fatalf("Address() = %v", err)
		}
	}
	if n := f.cluster.Count(func(r fakeapi.Request) bool { return r.Verb == "create" && r.Collection == servicesPath }); n > workspaces/10 {
		t.Errorf("%d refused requests for %d workspaces", n, workspaces)
	}
	f.refuseServices.Store(false)
	fakeapi.Eventually(t, "every workspace has its Service", func() bool { return f.allocated.Load() >= workspaces })
}

func TestAnUnreadableAddressIsNotAskedFor(t *testing.T) {
	for _, address := range []string{"", "false", "None", "10.96.0"} {
		f := newFixture(t)
		f.cluster.Put(configMapsPath, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, annotations: {%s: %q}}}",
			stockName, annotationAddress, address))
		got := f.provision()
		if deletes := f.cluster.Count(func(r fakeapi.Request) bool { return r.Verb == "delete" }); got != "10.96.0.1" || deletes+int(f.moves.Load()) > 0 {
			t.Errorf("with %q the address is %s, after %d deletions and %d notices", address, got, deletes, f.moves.Load())
		}
	}
}
