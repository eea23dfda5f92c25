package spec

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/syncer/syncer/internal/hosts"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// previewEnv stands in for what may come later than the pods that need it. No rule of a cluster depends on these values.
var previewEnv = translate.PodEnv{TokenSecret: tokenName("default"), Automount: true, Nameserver: "192.0.2.53"}

// Preview translates a source that kcp has yet to store, and makes nothing for it. copied may be nil.
func (c *Controller) Preview(ctx context.Context, source upstream.Source, copied *kube.Object) (*translate.Desired, error) {
	in, err := c.input(ctx, source, copied)
	if err = cmp.Or(err, c.foresee(source)); err != nil {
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

// foresee makes the refusals that depend on what else is synced.
func (c *Controller) foresee(source upstream.Source) error {
	if _, stored := c.config.Sources.Get(source.Key); !stored && c.config.Quotas.Allowance != nil {
		if refusal := c.config.Quotas.Allowance.Foresee(source); refusal != "" {
			return translate.Refusal(refusal)
		}
	}
	if slices.Contains(hosts.Kinds, source.Key.Resource) {
		if err := c.hosts.Check(source.Key, source.Object, false); errors.As(err, new(hosts.Taken)) {
			return translate.Refusal(err.Error())
		}
	}
	return nil
}

// Translate is Preview for a pod that is about to run, and so makes the token that it needs.
func (c *Controller) Translate(ctx context.Context, pod upstream.Source) (*translate.Desired, error) {
	return c.desired(ctx, pod, nil)
}
