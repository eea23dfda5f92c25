package diagnose

import (
	"maps"
	"slices"
	"strings"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// A kcp that is killed while it deletes a namespace can leave objects behind without
// it. It then refuses every change to them, also the removal of a finalizer.

// freeOutlived adds the way out to a finding about such objects. there are the flags that lead to their workspace.
func (r Run) freeOutlived(f Finding, namespace string, there ...string) Finding {
	shell := Shell{KCPFlags: slices.Concat(r.KCPFlags, there)}
	advice := "An admin of the workspace can make the namespace again and delete it, with all that is left in it:"
	if !r.Can.SyncerWorkspaces {
		advice = "A syncer that runs frees what it holds by itself. If this lasts, an" + strings.TrimPrefix(advice, "An")
	}
	// A namespace that exists after all is not deleted, since making it fails.
	create, remove := shell.kubectl("create", "namespace", namespace), shell.kubectl("delete", "namespace", namespace, "--wait=false")
	return f.advise(advice, create+" && "+remove)
}

func (t *Trace) hasOutlivedNamespace() bool {
	return t.Namespace != "" && t.Home.Err == nil && t.Home.Value == nil
}

func (t *Trace) explainOutlived() Finding {
	f := topic{"outlived", t.Namespace}.is(Failed, "it has outlived its namespace, so kcp refuses every change to it")
	return t.freeOutlived(f, t.Namespace)
}

// checkOutlived has a finding for each missing namespace in which deletions are stuck.
func (l *Location) checkOutlived() (findings []Finding) {
	if l.Held.Err != nil || l.Namespaces.Err != nil {
		return nil // The check finalizers says that it could not be made.
	}
	visible := map[string]bool{}
	for _, namespace := range l.Namespaces.Value {
		visible[namespace.cluster()+"|"+namespace.Name] = true
	}
	left := map[string][]string{}
	for _, o := range l.Held.Value {
		home := o.cluster() + "|" + o.Namespace
		if o.Namespace != "" && !visible[home] && l.showsNamespaces(o.cluster()) && l.isStuck(o) && !l.isOnlyEvicted(o) {
			left[home] = append(left[home], o.locate())
		}
	}
	for _, home := range slices.Sorted(maps.Keys(left)) {
		cluster, namespace, _ := strings.Cut(home, "|")
		slices.Sort(left[home])
		f := topic{"outlived", home}.is(Failed, "the namespace is gone, and kcp refuses every change to the %s left in it",
			count(len(left[home]), "object")).list(left[home])
		f = l.freeOutlived(f, namespace, "--server="+l.Server+"/clusters/"+cluster)
		if l.Can.SyncerWorkspaces {
			// A namespace that kcp has taken off the target is hidden too.
			f.Message += ", unless it is only off this target"
		}
		findings = append(findings, f)
	}
	return findings
}

// showsNamespaces is false for a tenant whose namespaces are hidden by a claim that it does not accept in full.
func (l *Location) showsNamespaces(cluster string) bool {
	return l.Can.SyncerWorkspaces || slices.ContainsFunc(l.Bindings.Value, func(b Binding) bool {
		return b.Annotations[workload.AnnotationCluster] == cluster && b.claim(kube.Namespaces.String()).Whole()
	})
}
