package spec

import (
	"context"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// previewEnv stands in for what may come later than the pods that need it. No rule of a cluster depends on these values.
var previewEnv = translate.PodEnv{TokenSecret: tokenName("default"), Automount: true, Nameserver: "192.0.2.53"}

// Preview translates a source that kcp has yet to store, and makes nothing for it. copied may be nil.
func (c *Controller) Preview(ctx context.Context, source upstream.Source, copied *kube.Object) (*translate.Desired, error) {
	in, err := c.input(ctx, source, copied)
	if err != nil {
		return nil, err
	}
	if in.APIVersion, in.Env = source.APIVersion, previewEnv; copied != nil && translate.FixedPods(source.Key.Resource) {
		env := translate.StampOf(copied).Env
		if env == nil {
			return nil, upstream.ErrStale // Its copy is from another syncer, and the next apply says what it was made with.
		}
		in.Env = *env
	}
	return translate.Copy(in)
}
