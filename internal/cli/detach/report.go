package detach

import (
	"cmp"
	"context"
	"fmt"

	"github.com/syncer/syncer/internal/cli/tenants"
	"github.com/syncer/syncer/internal/cli/terminal"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// checkNothingLeft answers a plain detach of a target that does not exist.
func (d *detachment) checkNothingLeft(ctx context.Context) error {
	held, err := tenants.FindHeld(ctx, d.w, d.id)
	if err != nil {
		return err
	}
	if len(held) > 0 {
		return fmt.Errorf("sync target %s is gone, but its finalizer is still on %d objects; `%s detach %[1]s --force` releases them",
			d.id.Name, len(held), terminal.CommandName)
	}
	d.w.Printf("Nothing to detach: workspace %s has no sync target %q, and nothing waits for one.", d.w.Path, d.id.Name)
	if names := d.w.TargetNames(ctx); len(names) > 0 {
		d.w.Notef("Its sync targets are %v.", names)
	}
	return nil
}

func (d *detachment) showPlan(ctx context.Context, steps []step) (err error) {
	d.w.Printf("Detaching %s would:", d.id.Name)
	for i, step := range steps {
		d.w.Printf("  %d. %s", i+1, step.title)
	}
	if d.held, err = tenants.FindHeld(ctx, d.w, d.id); err != nil {
		return err
	}
	d.listHeld("These objects hold its finalizer now:")
	d.w.Printf("Nothing was changed.")
	return nil
}

func (d *detachment) listHeld(heading string) {
	if len(d.held) > 0 {
		d.w.Printf("%s", heading)
	}
	for _, object := range d.held {
		d.w.Printf("  %s", object)
	}
}

func (d *detachment) report() {
	d.w.Printf("%s detached", d.id.Name)
	d.listHeld("The copies of these objects may remain in the cluster:")
	if d.target != nil {
		id := d.id.SyncerID()
		d.w.Printf("To remove the syncer, run in the cluster:")
		if namespace := cmp.Or(d.recorded.Namespace, id); namespace == id {
			d.w.Printf("  kubectl delete namespace/%[1]s clusterrolebinding/%[1]s clusterrole/%[1]s", id)
		} else {
			// A namespace that the operator chose may hold other things.
			d.w.Printf("  kubectl delete -n %[1]s --ignore-not-found deployment/%[2]s poddisruptionbudget/%[2]s secret/%[2]s "+
				"networkpolicy/%[2]s serviceaccount/%[2]s role/%[3]s rolebinding/%[3]s clusterrolebinding/%[2]s clusterrole/%[2]s",
				namespace, id, d.id.DNSRoleID())
		}
		if d.orphan {
			d.w.Printf("That also stops the DNS resolver, which the remaining pods use until a later sync adopts them.")
		}
	}
	if d.orphan || d.force {
		d.w.Printf("To see the namespaces that hold remaining copies, ConfigMaps and Secrets among them, run in the cluster:")
		d.w.Printf("  kubectl get namespaces -l %s=%s", workload.LabelTarget, d.id.Key())
	}
}

// warnOfMissingNamespaces names what kcp will not be able to release.
func (d *detachment) warnOfMissingNamespaces(ctx context.Context) {
	stranded, err := tenants.WithoutNamespace(ctx, d.w, d.id, d.held)
	if err != nil {
		d.w.Warnf("cannot tell whether the held objects' namespaces exist: %v", err)
	}
	for _, object := range stranded {
		d.w.Warnf("the namespace of %s seems to be gone. If so, %s", object, object.HowToFree())
	}
}
