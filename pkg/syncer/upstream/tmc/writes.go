package tmc

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Capabilities are few: the virtual workspace drops everything but status and our finalizer.
func (u *Upstream) Capabilities() generation.Capabilities {
	return generation.Capabilities{MakesTokens: true, StatusPerTarget: true, FixedSchemas: true, NegotiatesAPIs: true}
}

// Writable is Capabilities().WriteBack.
func (u *Upstream) Writable() bool { return u.Capabilities().WriteBack }

// Finalizes is true for every kind: kcp shows us an object for as long as it holds our finalizer.
func (u *Upstream) Finalizes(schema.GroupResource) bool { return true }

// Hold adds our finalizer.
func (u *Upstream) Hold(ctx context.Context, source upstream.Source) (upstream.Source, error) {
	if !upstream.CanRelease(u, source, u.key) {
		return source, nil
	}
	return source.AddFinalizer(ctx, u.finalizer)
}

// WriteStatus needs the subresource: kcp would answer a write to the main resource with 200, and drop it.
func (u *Upstream) WriteStatus(ctx context.Context, source upstream.Source, status kube.Map) (upstream.Source, error) {
	return source.PatchStatusSubresource(ctx, status)
}

// NamespaceRecord names the source's shard.
func (u *Upstream) NamespaceRecord(source upstream.Source) map[string]string {
	return map[string]string{workload.AnnotationEndpoint: source.Shard.Name()}
}
