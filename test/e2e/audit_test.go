//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

// auditor checks the syncer's writes against both servers at the moment they
// are made, so a broken promise is caught even if the end state looks right.
type auditor struct {
	scene *scene
	// removing is set while copies of live sources are meant to go, and orphaning while they are meant to be let go.
	removing, orphaning atomic.Bool
	judged              atomic.Int64
	// stripped holds the UIDs of the sources whose finalizer the test took off.
	stripped sync.Map

	mu         sync.Mutex
	violations []string
}

// hastySweep makes a wrong deletion show within a test's time, and keeps the guard from hiding it.
var hastySweep = []string{"--sweep-grace=1s", "--downstream-namespace-clean-delay=1s", "--deletion-budget=10000", "--deletion-budget-percent=100"}

// newAuditedScene starts a scene whose test fails on any violation.
func newAuditedScene(t *testing.T, env *framework.Env, options sceneOptions, bindFlags ...string) (*scene, *auditor) {
	t.Helper()
	s := prepareScene(t, env, options)
	s.bindFlags = bindFlags
	a := auditScene(s)
	s.syncer.Start()
	s.tenant = s.newTenant()
	return s, a
}

// auditScene must come before any fault, so that it sees just what reaches the servers.
func auditScene(s *scene) *auditor {
	fixed := *s
	a := &auditor{scene: &fixed}
	audited := func(r proxy.Request) bool {
		return slices.Contains([]string{"deployments", "services", "configmaps", "persistentvolumeclaims"}, r.Resource) &&
			r.Namespace != fixed.target.Namespace()
	}
	s.syncer.Downstream.Add(proxy.Rule{Match: proxy.Match{Verb: "delete", Where: audited}, Action: a.copyDeleted})
	s.syncer.Downstream.Add(proxy.Rule{Match: proxy.Match{Verb: "delete", Resource: "namespaces"}, Action: a.namespaceDeleted})
	s.syncer.Downstream.Add(proxy.Rule{Match: proxy.Match{Verb: "patch", Where: audited}, Action: proxy.Before(a.copyWritten)})
	for _, virtual := range s.syncer.Virtual {
		virtual.Add(proxy.Rule{Match: proxy.Match{Virtual: true, Writes: true, Where: audited}, Action: proxy.Before(a.sourceWritten)})
	}
	s.t.Cleanup(a.report)
	return a
}

func (a *auditor) violate(request proxy.Request, promise string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.violations = append(a.violations, fmt.Sprintf("%s: %v", promise, request))
}

func (a *auditor) report() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, violation := range a.violations {
		a.scene.t.Error("broken promise:", violation)
	}
	a.violations = nil
}

// peek returns nil for an object that is missing or cannot be read, which accuses nobody.
func peek(client dynamic.Interface, resource schema.GroupVersionResource, namespace, name string) *unstructured.Unstructured {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	object, err := client.Resource(resource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return object
}

func resourceOfRequest(r proxy.Request) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: r.Group, Version: r.Version, Resource: r.Resource}
}

// stampedUID returns the UID of the source that a copy was made from.
func stampedUID(annotations map[string]string) types.UID {
	var stamp struct {
		UID types.UID `json:"uid"`
	}
	_ = json.Unmarshal([]byte(annotations[workload.AnnotationSource]), &stamp) // Without a stamp there is no UID.
	return stamp.UID
}

// liveNamespace returns the upstream side of a downstream namespace, unless that is being deleted.
func (a *auditor) liveNamespace(downstream string) (tenant dynamic.Interface, name string, live bool) {
	namespace := peek(a.scene.target.Cluster.Dynamic, namespaces, "", downstream)
	if namespace == nil {
		return nil, "", false
	}
	locator, err := workload.ParseLocator(namespace.GetAnnotations()[workload.AnnotationLocator])
	if err != nil {
		return nil, "", false
	}
	tenant = dynamic.NewForConfigOrDie(a.scene.env.KCP.Workspace(locator.Cluster).Config())
	source := peek(tenant, namespaces, "", locator.Namespace)
	return tenant, locator.Namespace, source != nil && source.GetDeletionTimestamp() == nil
}

// liveSource returns the source with that UID of the copy that a request names, unless it is being deleted.
func (a *auditor) liveSource(r proxy.Request, uid types.UID) *unstructured.Unstructured {
	tenant, namespace, live := a.liveNamespace(r.Namespace)
	if !live {
		return nil
	}
	source := peek(tenant, resourceOfRequest(r), namespace, strings.Replace(r.Name, "kcp-root-ca", "kube-root-ca", 1))
	if source == nil || source.GetUID() != uid || source.GetDeletionTimestamp() != nil {
		return nil
	}
	return source
}

func (a *auditor) requirePinnedDelete(r proxy.Request) {
	a.judged.Add(1)
	var options metav1.DeleteOptions
	if json.Unmarshal(r.Body, &options) != nil || options.Preconditions == nil || options.Preconditions.UID == nil || options.PropagationPolicy == nil {
		a.violate(r, "a delete lacks its UID precondition or propagation policy")
	}
}

func succeeded(response *http.Response) bool {
	return response != nil && response.StatusCode < http.StatusMultipleChoices
}

func (a *auditor) copyDeleted(_ context.Context, r proxy.Request, forward func() *http.Response) *http.Response {
	a.requirePinnedDelete(r)
	copied := peek(a.scene.target.Cluster.Dynamic, resourceOfRequest(r), r.Namespace, r.Name)
	live := copied != nil && !a.removing.Load() && a.liveSource(r, stampedUID(copied.GetAnnotations())) != nil
	response := forward()
	if live && succeeded(response) {
		a.violate(r, "the copy of a live source was deleted")
	}
	return response
}

func (a *auditor) namespaceDeleted(_ context.Context, r proxy.Request, forward func() *http.Response) *http.Response {
	a.requirePinnedDelete(r)
	if _, _, live := a.liveNamespace(r.Name); live && !a.removing.Load() {
		a.violate(r, "the namespace of a live source was deleted")
	}
	return forward()
}

func (a *auditor) copyWritten(r proxy.Request) {
	var body metav1.PartialObjectMetadata
	// Current kcp gets no finalizer on claimed kinds, and a write with a UID creates nothing.
	if json.Unmarshal(r.Body, &body) != nil || body.UID != "" || r.Resource == "configmaps" && !a.scene.env.IsV011() {
		return
	}
	a.judged.Add(1)
	uid := stampedUID(body.Annotations)
	source := a.liveSource(r, uid)
	if _, stripped := a.stripped.Load(uid); source != nil && !stripped && !slices.Contains(source.GetFinalizers(), a.scene.target.Finalizer()) {
		a.violate(r, "a copy was made before its source had the finalizer")
	}
}

// patchedMetadata returns the UID that a patch is pinned to, and the finalizers that it sets.
func patchedMetadata(r proxy.Request) (body metav1.PartialObjectMetadata, err error) {
	switch types.PatchType(r.ContentType) {
	case types.MergePatchType:
		err = json.Unmarshal(r.Body, &body)
		return body, err
	case types.JSONPatchType:
		var steps []struct {
			Op, Path string
			Value    json.RawMessage
		}
		err = json.Unmarshal(r.Body, &steps)
		for _, step := range steps {
			switch {
			case step.Op == "test" && step.Path == "/metadata/uid":
				err = errors.Join(err, json.Unmarshal(step.Value, &body.UID))
			case step.Op == "add" && step.Path == "/metadata/finalizers":
				err = errors.Join(err, json.Unmarshal(step.Value, &body.Finalizers))
			case step.Op != "test":
				err = errors.New("it changes more than the finalizers")
			}
		}
		return body, err
	}
	return body, errors.New("it could create the object")
}

func (a *auditor) sourceWritten(r proxy.Request) {
	a.judged.Add(1)
	body, err := patchedMetadata(r)
	if r.Verb != "patch" || err != nil || body.UID == "" {
		a.violate(r, "a write to a source is not a patch that names its UID")
		return
	}
	target := a.scene.target
	if body.Finalizers == nil || slices.Contains(body.Finalizers, target.Finalizer()) || a.orphaning.Load() {
		return
	}
	namespace := workload.Locator{SyncTarget: target.Identity, Cluster: r.Cluster, Namespace: r.Namespace}.DownstreamNamespace()
	copied := peek(target.Cluster.Dynamic, resourceOfRequest(r), namespace, r.Name)
	if copied != nil && stampedUID(copied.GetAnnotations()) == body.UID && copied.GetAnnotations()[workload.AnnotationKeep] == "" {
		a.violate(r, "a finalizer was released while its copy existed")
	}
}

// vanish removes a source as a lost backup would: our finalizer never gets its turn.
// The syncer must be stopped or its watches held, or it would put the finalizer back.
func (a *auditor) vanish(up place, resource schema.GroupVersionResource, name string) {
	up.t.Helper()
	a.stripped.Store(up.get(resource, name).GetUID(), true)
	up.delete(resource, name)
	_, err := up.api(resource).Patch(up.t.Context(), name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	if !apierrors.IsNotFound(err) {
		framework.Must(up.t, err)
	}
}

// sampleOf returns one series of a syncer's metrics, such as `kcp_syncer_leader`. One that is absent is zero.
func sampleOf(syncer *framework.Syncer, series string) (float64, error) {
	text, err := syncer.Get("/metrics")
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, series+" "); ok {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, nil
}

func awaitSample(t *testing.T, syncer *framework.Syncer, series string, want float64) {
	t.Helper()
	framework.Eventually(t, fmt.Sprintf("%s is %v", series, want), func() error {
		got, err := sampleOf(syncer, series)
		if err == nil && got != want {
			err = fmt.Errorf("it is %v", got)
		}
		return err
	})
}

func awaitFaultHits(t *testing.T, fault *proxy.Fault, want int) {
	t.Helper()
	framework.Eventually(t, fmt.Sprintf("the fault has met %d requests", want), func() error {
		if hits := fault.Hits(); hits < want {
			return fmt.Errorf("it has met %d", hits)
		}
		return nil
	})
}

// act runs one part of a long scene as a subtest. The parts share their objects, so a failure ends the scene.
func (s *scene) act(name string, part func(*scene)) {
	s.t.Helper()
	passed := s.t.Run(name, func(t *testing.T) {
		own := *s
		own.t = t
		part(&own)
	})
	if !passed {
		s.t.FailNow()
	}
}

// requireNoDeletesSince fails if the syncer has sent a delete to the cluster since then.
func (s *scene) requireNoDeletesSince(since time.Time) {
	s.t.Helper()
	for _, request := range s.syncer.Downstream.Requests(proxy.Match{Verb: "delete", Since: since}) {
		// A workspace's own resolver pod gives way to the shared one. Its Service, which has the address, must stay.
		if !s.retiresResolver || request.Namespace != s.target.Namespace() || !strings.HasPrefix(request.Name, "kcp-dns-") || request.Resource == "services" || request.Resource == "configmaps" {
			s.t.Errorf("the syncer sent %v", request)
		}
	}
}

// syncedNow creates a source, and returns its copy once there is one.
func (s *scene) syncedNow(namespace string, resource schema.GroupVersionResource, manifest string) *unstructured.Unstructured {
	s.t.Helper()
	source := s.up(namespace).create(resource, manifest)
	return s.awaitCopyOf(resource, source)
}

// awaitCopyOf waits for the copy of this very source.
func (s *scene) awaitCopyOf(resource schema.GroupVersionResource, source *unstructured.Unstructured) (copied *unstructured.Unstructured) {
	s.t.Helper()
	down := s.down(source.GetNamespace())
	framework.Eventually(s.t, source.GetName()+" has its own copy", func() (err error) {
		copied, err = down.api(resource).Get(s.t.Context(), source.GetName(), metav1.GetOptions{})
		if err == nil && stampedUID(copied.GetAnnotations()) != source.GetUID() {
			err = fmt.Errorf("the copy is of %s", stampedUID(copied.GetAnnotations()))
		}
		return err
	})
	return copied
}
