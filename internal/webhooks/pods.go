package webhooks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// The cluster's controllers make pods that kcp never sees. So each is put into the tenant's terms and tried
// in the workspace, in a dry run, and kcp calls the tenant's webhooks. What those change is translated
// like any pod, and only then applied to the real one. So no webhook can undo a safeguard.

const (
	// cacheLag is how long a pod's review waits for the caches to show its owner, or for kcp to lose its namesake.
	cacheLag  = 3 * time.Second
	cachePoll = 50 * time.Millisecond
)

// errNoTemplate is a failure and no denial, so the webhooks' failure policy decides.
var errNoTemplate = errors.New("the syncer does not know the template of this pod, so the workspace's webhooks cannot see it")

func (c *Controller) admitPod(ctx context.Context, hook route.Hook, request *admissionv1.AdmissionRequest) (admissionv1.AdmissionResponse, error) {
	real, err := kube.Decode(request.Object.Raw)
	key, ours := c.Cluster.Locate(request.Namespace)
	if err != nil || !ours || key.Cluster != hook.Workspace {
		return admissionv1.AdmissionResponse{}, errors.New("this is no pod of the workspace")
	}
	// A copy has been seen by kcp. An operator's pod may have rights that the tenant lacks.
	if len(real.OwnerReferences) == 0 || !translate.FromTenantsTemplate(kube.Pods, named(real)) {
		return allow(nil)
	}
	key = key.Sibling(kube.Pods, real.Name)
	real.Namespace = request.Namespace
	steps, err := c.review(ctx, key, real, request.Object.Raw)
	if err == nil {
		return allow(steps)
	}
	if errors.Is(err, errNoTemplate) {
		return admissionv1.AdmissionResponse{}, err
	}
	if retry.Classify(err).AffectsServer() || ctx.Err() != nil {
		return admissionv1.AdmissionResponse{}, errors.New("kcp, which calls the workspace's webhooks, does not answer")
	}
	return admissionv1.AdmissionResponse{Result: &metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: translate.Concise(err)}}, nil
}

// named gives a pod the generateName that its controller may have left out.
func named(pod *kube.Object) *kube.Object {
	clone := *pod
	clone.GenerateName = cmp.Or(pod.GenerateName, pod.Name)
	return &clone
}

func (c *Controller) review(ctx context.Context, key kube.Key, real *kube.Object, encoded []byte) ([]kube.Step, error) {
	namespace, found := c.Sources.Get(key.NamespaceKey())
	written, known := c.asWritten(key, real)
	for start := time.Now(); !known && time.Since(start) < cacheLag && retry.Sleep(ctx, cachePoll); {
		written, known = c.asWritten(key, real)
	}
	if !found || !known {
		return nil, errNoTemplate
	}
	changed, err := c.dryRun(ctx, namespace, written)
	if err != nil {
		return nil, err
	}
	key.Name = cmp.Or(key.Name, real.GenerateName+"x")
	before, err := c.copyOf(ctx, upstream.Source{Key: key, Shard: namespace.Shard}, written)
	if err != nil {
		return nil, err
	}
	after, err := c.copyOf(ctx, upstream.Source{Key: key, Shard: namespace.Shard}, changed)
	if err != nil {
		return nil, err
	}
	return carryOver(before, after, encoded)
}

func (c *Controller) asWritten(key kube.Key, real *kube.Object) (kube.Map, bool) {
	lineage, _ := c.Children.Lineage(key, real)
	if len(lineage) < 2 {
		return nil, false
	}
	pod := translate.Mirror{Key: key, Real: real}
	if root := lineage[len(lineage)-1]; !root.Loose {
		source, _ := c.Sources.Get(root.Key)
		if source.Object == nil {
			return nil, false
		}
		pod.SourceKey, pod.Source, pod.Copy, lineage = root.Key, source.Object, root.Object, lineage[:len(lineage)-1]
	}
	if len(lineage) > 1 && lineage[1].Key.Resource == kube.ReplicaSets {
		pod.ReplicaSet = lineage[1].Object
	}
	return pod.AsWritten()
}

// dryRun waits a moment for the mirror of a StatefulSet's last pod of that name to go.
func (c *Controller) dryRun(ctx context.Context, namespace upstream.Source, pod kube.Map) (kube.Map, error) {
	ref := kube.Ref{Cluster: namespace.Key.Cluster, Resource: kube.Pods.WithVersion("v1"), Namespace: namespace.Name}
	for start := time.Now(); ; {
		trial, err := kube.DryRun(ctx, c.KCP.At(namespace.Shard.URL()), ref, pod)
		if !apierrors.IsAlreadyExists(err) || time.Since(start) > cacheLag || !retry.Sleep(ctx, 10*cachePoll) {
			return trial.Object, err
		}
	}
}

// copyOf returns as JSON the parts of a pod's copy that a webhook may change.
func (c *Controller) copyOf(ctx context.Context, source upstream.Source, pod kube.Map) ([]byte, error) {
	data, err := json.Marshal(pod)
	if err != nil {
		return nil, err
	}
	if source.Object, err = kube.Decode(data); err != nil {
		return nil, err
	}
	desired, err := c.Translate(ctx, source)
	if err != nil {
		return nil, err
	}
	copied := unstructured.Unstructured{Object: desired.Create()}
	annotations := copied.GetAnnotations()
	delete(annotations, workload.AnnotationSource)
	return json.Marshal(kube.Map{"metadata": kube.Map{"labels": copied.GetLabels(), "annotations": annotations}, "spec": copied.Object["spec"]})
}

// carryOver returns the JSON patch that makes the change between two copies to the real pod, and leaves what the cluster has added.
func carryOver(before, after, real []byte) ([]kube.Step, error) {
	change, err := strategicpatch.CreateTwoWayMergePatch(before, after, corev1.Pod{})
	if err != nil || string(change) == "{}" {
		return nil, err
	}
	merged, err := strategicpatch.StrategicMergePatch(real, change, corev1.Pod{})
	if err != nil {
		return nil, err
	}
	var pod struct{ Metadata, Spec json.RawMessage }
	err = json.Unmarshal(merged, &pod)
	return []kube.Step{{Op: "add", Path: "/metadata", Value: pod.Metadata}, {Op: "add", Path: "/spec", Value: pod.Spec}}, err
}
