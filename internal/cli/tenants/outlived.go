package tenants

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// A kcp that is killed while it deletes a namespace can leave objects behind
// without it. It then refuses every change to them, until the namespace exists again.

func (o Object) lacksNamespace(err error) bool {
	return apierrors.IsNotFound(err) && strings.Contains(err.Error(), fmt.Sprintf("namespaces %q not found", o.meta.Namespace))
}

// inRestoredNamespace makes the object's namespace again for one change. If the object was being deleted, it then
// lets the namespace's deletion go on. Otherwise the namespace stays, since deleting it would delete the object.
func (o Object) inRestoredNamespace(ctx context.Context, tenant *kcp.Workspace, change func() error) error {
	namespaces := remote.ClientFor[corev1.Namespace](tenant.API, kcp.NamespaceResource, "")
	restored, err := namespaces.Create(ctx, &corev1.Namespace{
		TypeMeta: remote.TypeMeta(kcp.NamespaceResource, "Namespace"),
		// No cluster is to run what is left in it.
		ObjectMeta: metav1.ObjectMeta{Name: o.meta.Namespace, Annotations: map[string]string{workload.AnnotationExclude: "true"}},
	})
	if remote.IgnoreAlreadyExists(err) != nil {
		return err
	}
	if err := change(); err != nil || restored == nil {
		return err
	}
	if o.meta.DeletionTimestamp == nil {
		tenant.Warnf("%s had outlived its namespace, which was made again with the annotation %s; its tenant can delete it",
			o, workload.AnnotationExclude)
		return nil
	}
	return namespaces.Remove(ctx, restored.Name, restored.UID)
}

// HowToFree tells a tenant what to do for an object that has outlived its namespace.
func (o Object) HowToFree() string {
	return fmt.Sprintf("an admin of that workspace can make the namespace again and delete it, with all that is left in it:\n"+
		"  kubectl --server=%[1]s create namespace %[2]s && kubectl --server=%[1]s delete namespace %[2]s --wait=false",
		o.via.Server+"/clusters/"+o.meta.Cluster, o.meta.Namespace)
}

// WithoutNamespace returns one of the objects for each namespace that a target's syncer cannot see, and in which one is being deleted.
func WithoutNamespace(ctx context.Context, w *kcp.Workspace, id workload.Identity, objects []Object) (stranded []Object, err error) {
	namespaces, err := visibleNamespaces(ctx, w, id)
	if err != nil {
		return nil, err
	}
	seen := sets.New[[2]string]()
	for _, namespace := range namespaces {
		seen.Insert([2]string{namespace.Annotations[workload.AnnotationCluster], namespace.Name})
	}
	for _, o := range objects {
		// An eviction shows as a deletion too, but without a grace period.
		deleted := o.meta.DeletionTimestamp != nil && o.meta.DeletionGracePeriodSeconds != nil
		if home := [2]string{o.meta.Cluster, o.meta.Namespace}; deleted && o.meta.Namespace != "" && !seen.Has(home) {
			seen.Insert(home)
			stranded = append(stranded, o)
		}
	}
	return stranded, nil
}
