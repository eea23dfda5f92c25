package register

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/cli/access"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/syncsettings"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// earlierSettings returns what a target was registered with. Where the record is missing, it
// adds to the defaults what kcp still knows, so that this run takes no right from a running syncer.
func earlierSettings(ctx context.Context, w *kcp.Workspace, target *workload.SyncTarget) (syncsettings.Settings, error) {
	s, err := syncsettings.Of(w.Can, target)
	if err != nil || target.UID == "" || syncsettings.Recorded(target) {
		return s, err
	}
	if s, err = access.WithGranted(ctx, w, target.Identity(), s); err != nil {
		return s, err
	}
	if w.Can.PublishesAPIs {
		return s, nil // kcp lists the resources on the target, and the stock plugin never records any.
	}
	imports, err := remote.ClientFor[kcp.APIImport](w.API, kcp.ImportResource, "").List(ctx)
	if err != nil {
		return s, fmt.Errorf("reading the imported APIs: %w", err)
	}
	for _, i := range imports {
		// An import does not say whether its kind was only shown, and that is the safer guess.
		if name := (schema.GroupResource{Group: i.Spec.GroupVersion.Group, Resource: i.Spec.Plural}).String(); i.Spec.Location == target.Name && !slices.Contains(s.Shown, name) {
			s.Resources = append(s.Resources, name)
		}
	}
	if target.Status.LastSyncerHeartbeatTime != nil {
		w.Warnf("sync target %s has lost its annotation %s. Its resources and its user are kept; "+
			"give --namespace, --replicas, --qps, --burst, --syncer-arg, --gateway and --relay-events again if it had them", target.Name, workload.AnnotationSettings)
	}
	return s, nil
}
