package diagnose

import (
	"encoding/json"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Object is the little that checks read of an object of any kind. It has no field for a Secret's data.
type Object struct {
	Resource          schema.GroupResource `json:"-"`
	Kind              string               `json:"kind"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas *int64 `json:"replicas"`
		Paused   bool   `json:"paused"`
		NodeName string `json:"nodeName"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration *int64                   `json:"observedGeneration"`
		Replicas           int64                    `json:"replicas"`
		ReadyReplicas      int64                    `json:"readyReplicas"`
		Phase              string                   `json:"phase"`
		Conditions         []condition              `json:"conditions"`
		InitContainers     []corev1.ContainerStatus `json:"initContainerStatuses"`
		Containers         []corev1.ContainerStatus `json:"containerStatuses"`
	} `json:"status"`

	// kind and progress are what the rules of package lifecycle make of the fields that are not kept.
	kind     lifecycle.Kind
	progress lifecycle.Progress
}

// condition leaves out the times, which a custom resource may write in any form.
type condition struct {
	Type    string                 `json:"type"`
	Status  corev1.ConditionStatus `json:"status"`
	Reason  string                 `json:"reason"`
	Message string                 `json:"message"`
}

// NewObject reads an object.
func NewObject(resource schema.GroupResource, content *unstructured.Unstructured) *Object {
	o := &Object{Resource: resource}
	data, _ := json.Marshal(content.Object) // It was decoded from JSON.
	_ = json.Unmarshal(data, o)             // A custom resource may give these names to other types; such fields stay empty.
	if whole, err := kube.Decode(data); err == nil {
		o.kind, o.progress = lifecycle.KindOf(resource, whole), lifecycle.ProgressOf(resource, whole)
	}
	delete(o.Annotations, corev1.LastAppliedConfigAnnotation)
	for i := range o.ManagedFields {
		o.ManagedFields[i].FieldsV1 = nil
	}
	return o
}

// IsHeld reports whether a syncer's finalizer is on the object.
func (o *Object) IsHeld() bool {
	return slices.ContainsFunc(o.Finalizers, func(finalizer string) bool { return holderOf(finalizer) != "" })
}

// holderOf returns the key of the target that a finalizer belongs to, or "".
func holderOf(finalizer string) string {
	for _, prefix := range []string{workload.FinalizerPrefix, workload.MirrorFinalizerPrefix} {
		if key, found := strings.CutPrefix(finalizer, prefix); found {
			return key
		}
	}
	return ""
}

// ref names the object as kubectl takes it. No name can make that look like a flag.
func (o *Object) ref() string { return o.Resource.String() + "/" + o.Name }

// args completes a kubectl command with the object.
func (o *Object) args(verb string, rest ...string) []string {
	args := []string{verb, o.ref()}
	if o.Namespace != "" {
		args = append(args, "--namespace="+o.Namespace)
	}
	return append(args, rest...)
}

func (o *Object) cluster() string { return o.Annotations[workload.AnnotationCluster] }

// locate names the object for an operator, who sees many workspaces.
func (o *Object) locate() string {
	return o.Resource.String() + " " + o.cluster() + "|" + path.Join(o.Namespace, o.Name)
}

// metadata lets the syncer's own rules read the object's markers.
func (o *Object) metadata() *kube.Object {
	return &kube.Object{TypeMeta: metav1.TypeMeta{Kind: o.Kind}, ObjectMeta: o.ObjectMeta}
}

func (o *Object) flag(annotation string) bool { return o.metadata().Flag(annotation) }

func (o *Object) mirror() (workload.MirrorStamp, bool) { return o.metadata().Mirror() }

func (o *Object) condition(conditionType string) condition {
	if i := slices.IndexFunc(o.Status.Conditions, func(c condition) bool { return c.Type == conditionType }); i >= 0 {
		return o.Status.Conditions[i]
	}
	return condition{}
}

// complaint returns what the syncer says of the object, in a condition or, for a kind without any, an annotation.
func (o *Object) complaint(conditionType, annotation string) (reason, message string) {
	if c := o.condition(conditionType); c.Status == corev1.ConditionFalse {
		return c.Reason, c.Message
	}
	return "", o.Annotations[annotation]
}

func (o *Object) syncError() (reason, message string) {
	return o.complaint(workload.ConditionSynced, workload.AnnotationError)
}

// edited is when anything but the status was last written.
func (o *Object) edited() time.Time {
	last := o.CreationTimestamp.Time
	for _, entry := range o.ManagedFields {
		if entry.Subresource != "status" && entry.Time != nil && entry.Time.After(last) {
			last = entry.Time.Time
		}
	}
	return last
}
