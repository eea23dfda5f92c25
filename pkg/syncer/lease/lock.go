package lease

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/syncer/syncer/internal/kube"
)

var leases = coordinationv1.SchemeGroupVersion.WithResource("leases")

// lock reads and writes the Lease for client-go's elector, and notes each renewal for the fence.
type lock struct {
	lease *Lease
	// outerFences are those of the leases under which this one is held. The elector's own contexts lack them.
	outerFences func() error
	stored      *coordinationv1.Lease
}

func (l *lock) Identity() string   { return l.lease.config.Holder }
func (l *lock) Describe() string   { return l.lease.config.Namespace + "/" + l.lease.config.Name }
func (l *lock) RecordEvent(string) {}

func (l *lock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	err := l.send(ctx, kube.Get[coordinationv1.Lease])
	if !apierrors.IsNotFound(err) {
		l.report(ctx, err)
	}
	if err != nil {
		return nil, nil, err
	}
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&l.stored.Spec)
	if record.HolderIdentity != l.Identity() {
		l.lease.renewed.Store(nil)
	}
	raw, err := json.Marshal(record)
	return record, raw, err
}

func (l *lock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	meta := metav1.ObjectMeta{Namespace: l.lease.config.Namespace, Name: l.lease.config.Name}
	return l.write(ctx, meta, record, kube.Create)
}

func (l *lock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if l.stored == nil {
		return errors.New("the Lease has not been read yet")
	}
	return l.write(ctx, l.stored.ObjectMeta, record, kube.Update)
}

func (l *lock) write(ctx context.Context, meta metav1.ObjectMeta, record resourcelock.LeaderElectionRecord,
	request func(context.Context, kube.Client, kube.Ref, *coordinationv1.Lease) (*coordinationv1.Lease, error),
) error {
	releasing := record.HolderIdentity != l.Identity()
	if releasing {
		l.lease.renewed.Store(nil)
	}
	sent := time.Now()
	err := l.send(ctx, func(ctx context.Context, client kube.Client, ref kube.Ref) (*coordinationv1.Lease, error) {
		return request(ctx, client, ref, &coordinationv1.Lease{
			TypeMeta:   metav1.TypeMeta{APIVersion: leases.GroupVersion().String(), Kind: "Lease"},
			ObjectMeta: meta, Spec: resourcelock.LeaderElectionRecordToLeaseSpec(&record),
		})
	})
	if err == nil && !releasing {
		l.lease.renewed.Store(&sent)
	}
	if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		l.report(ctx, err)
	}
	return err
}

// send gives a request a third of the lease's duration, so that one which hangs leaves time for another.
func (l *lock) send(ctx context.Context, request func(context.Context, kube.Client, kube.Ref) (*coordinationv1.Lease, error)) error {
	config := l.lease.config
	ctx, cancel := context.WithTimeout(kube.WithFence(ctx, l.outerFences), config.Duration/3)
	defer cancel()
	answer, err := request(ctx, config.Client,
		kube.Ref{Cluster: config.Cluster, Resource: leases, Namespace: config.Namespace, Name: config.Name})
	if err == nil {
		l.stored = answer
	}
	return err
}

func (l *lock) report(ctx context.Context, err error) {
	if !errors.Is(ctx.Err(), context.Canceled) {
		l.lease.config.Report(err)
	}
}
