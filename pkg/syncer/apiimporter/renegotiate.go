package apiimporter

import (
	"context"
	"fmt"
	"time"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/syncer/syncer/pkg/syncer/retry"
)

const (
	twinPrefix  = "renegotiate."
	twinPoll    = 200 * time.Millisecond
	twinTimeout = 10 * time.Second
)

// updateAndRenegotiate updates an import so that kcp v0.11 exports its new fields.
//
// An update can only narrow kcp's negotiated schema. But when one of several
// imports of an API is deleted, kcp negotiates afresh from the others. So a
// twin of the import is created before the update and deleted after it; the
// API is never without an import, and a twin left by a crash finishes the job.
func (p *pass) updateAndRenegotiate(
	ctx context.Context, stored, wanted *apiresource.APIResourceImport, d draft,
) (*apiresource.APIResourceImport, error) {
	twin := wanted.DeepCopy()
	twin.Name = twinPrefix + wanted.Name
	changed := !sameSpec(stored.Spec, wanted.Spec)
	if changed {
		if _, err := p.imports.Create(ctx, twin); err != nil && !apierrors.IsAlreadyExists(err) {
			return nil, fmt.Errorf("create APIResourceImport %s: %w", twin.Name, err)
		}
	}
	stored, err := p.update(ctx, stored, wanted, d)
	if err != nil {
		return nil, err
	}
	if changed || p.importCache.Get(twin.Name) != nil {
		if err := p.deleteTwin(ctx, twin.Name); err != nil && !retry.Gone(err, twin.Name) {
			return nil, fmt.Errorf("renegotiate through APIResourceImport %s: %w", twin.Name, err)
		}
	}
	return stored, nil
}

// deleteTwin waits until kcp has seen the twin, or its deletion would go unnoticed too.
func (p *pass) deleteTwin(ctx context.Context, name string) error {
	var twin *apiresource.APIResourceImport
	err := wait.PollUntilContextTimeout(ctx, twinPoll, twinTimeout, false, func(ctx context.Context) (seen bool, err error) {
		twin, err = p.imports.Get(ctx, name)
		return err == nil && len(twin.Status.Conditions) > 0, err
	})
	if err != nil {
		return err
	}
	return p.imports.Delete(ctx, twin)
}
