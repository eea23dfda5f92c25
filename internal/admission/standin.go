package admission

import (
	"context"
	"maps"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// standInLife is how soon a stand-in that somebody has changed or deleted is put right.
const standInLife = time.Minute

// StandIn is an empty namespace with the labels of a tenant's. Objects are tried there until their own namespace exists.
type StandIn struct {
	Client kube.Client
	Target workload.Identity
	Labels map[string]string
	// Owner is the syncer's namespace, with which it goes.
	Owner string

	mu      sync.Mutex
	applied time.Time
}

// name makes the namespace if need be.
func (s *StandIn) name(ctx context.Context) (string, error) {
	name := strings.Replace(s.Target.SyncerID(), "kcp-syncer-", "kcp-trials-", 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.applied) < standInLife {
		return name, nil
	}
	ref := func(name string) kube.Ref { return kube.Ref{Resource: kube.Namespaces.WithVersion("v1"), Name: name} }
	owner, err := kube.Get[corev1.Namespace](ctx, s.Client, ref(s.Owner))
	if err != nil {
		return "", err
	}
	if owner.DeletionTimestamp != nil {
		return "", apierrors.NewNotFound(kube.Namespaces, s.Owner)
	}
	labels := map[string]string{workload.LabelTenant: "none"}
	maps.Copy(labels, s.Labels)
	_, err = kube.Apply(ctx, s.Client, ref(name), kube.Map{"apiVersion": "v1", "kind": "Namespace", "metadata": metav1.ObjectMeta{
		Name: name, Labels: labels, OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: owner.Name, UID: owner.UID}},
	}})
	if err == nil {
		s.applied = time.Now()
	}
	return name, err
}
