package mirror

import (
	"context"
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// exceededCount reads kcp's refusal by a tenant's quota: its name, and the count that is full.
var exceededCount = regexp.MustCompile(`exceeded quota: (\S+), requested: (count/\S+)=1,`)

const (
	// quotaLag is about how long kcp's admission takes to see a change of a quota.
	quotaLag = 100 * time.Millisecond
	maxTries = 10
)

// createPastQuotas creates a mirror even if a tenant's quota is full, since what it shows exists anyway.
// kcp goes by the limit in the quota's status, which is raised for that moment.
func createPastQuotas(ctx context.Context, shard *upstream.Shard, key kube.Key, object kube.Map) (created upstream.Source, err error) {
	for range maxTries {
		created, err = shard.Create(ctx, key, object)
		status, _ := kube.StatusOf(err)
		match := exceededCount.FindStringSubmatch(status.Message)
		if match == nil {
			break
		}
		full, found := shard.Get(key.Sibling(kube.Quotas, match[1]))
		if !found {
			break
		}
		name := corev1.ResourceName(match[2])
		setLimit := func(limit resource.Quantity) error {
			_, err := full.PatchStatus(ctx, kube.Map{"hard": corev1.ResourceList{name: limit}})
			return err
		}
		room := kube.Field[corev1.ResourceQuotaStatus](full.Object, "status").Used[name]
		if room.Add(resource.MustParse("1")); setLimit(room) != nil {
			break
		}
		// If this fails, kcp puts the limit back when it next counts.
		defer func() { _ = setLimit(kube.Field[corev1.ResourceQuotaSpec](full.Object, "spec").Hard[name]) }()
		retry.Sleep(ctx, quotaLag)
	}
	return created, err
}
