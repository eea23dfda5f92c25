package diagnose

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Cluster is what was read of a physical cluster. If Version failed, nothing else was asked.
type Cluster struct {
	Version Fact[string]
	Syncers Fact[[]*Syncer]
	// Served may hold the healthy groups' resources beside an error.
	Served      Fact[[]string]
	APIServices Fact[[]*Object]
	// Namespaces are those that hold any syncer's copies.
	Namespaces Fact[[]*Object]
}

// syncerOf returns a target's syncer, by preference one of this very registration, or nil.
func (c *Cluster) syncerOf(id workload.Identity) (found *Syncer) {
	if c == nil {
		return nil
	}
	for _, s := range c.Syncers.Value {
		if s.isFor(id) && (found == nil || found.Identity() != id && s.Identity() == id) {
			found = s
		}
	}
	return found
}

// SyncerOf returns the syncer that the checks of a target are about, or nil.
func (l *Location) SyncerOf(target *Target) *Syncer { return l.Cluster.syncerOf(target.Identity()) }

func (l *Location) checkCluster() []Finding {
	t, c := topic{check: "cluster"}, l.Cluster
	switch {
	case c == nil:
		return []Finding{t.is(Skipped, "not checked: give --cluster-kubeconfig or --cluster-context")}
	case c.Version.Err != nil:
		return []Finding{t.unchecked(c.Version.Err)}
	}
	findings := []Finding{t.is(OK, "Kubernetes %s", c.Version.Value)}
	if c.Syncers.Err != nil {
		findings = append(findings, topic{check: "syncer"}.unchecked(c.Syncers.Err))
	}
	// Of several targets, only those whose syncers are here are meant. With none here, any may be.
	meant := slices.DeleteFunc(l.Checked(), func(target *Target) bool { return l.SyncerOf(target) == nil })
	if len(meant) == 0 && (c.Syncers.Err == nil || len(l.Checked()) == 1) {
		meant = l.Checked()
	}
	for _, target := range l.Checked() {
		if slices.Contains(meant, target) {
			findings = append(findings, l.checkInstallation(target)...)
		} else {
			findings = append(findings, topic{"syncer", target.Name}.is(Skipped, "not checked: it was not found in this cluster"))
		}
	}
	return slices.Concat(findings, l.checkStrays(), l.checkAPIServices(meant), l.checkNamespaces(meant))
}

func (l *Location) checkInstallation(target *Target) []Finding {
	served := l.checkServed(target)
	if s := l.SyncerOf(target); s != nil {
		return append(l.checkSyncer(target, s), served)
	}
	if l.Cluster.Syncers.Err != nil {
		return []Finding{served}
	}
	missing := topic{"syncer", target.Name}.is(Failed, "no Deployment in this cluster runs its syncer")
	if IsAlive(target.SyncTarget, l.Now) {
		missing.Status = Unchecked
		return []Finding{missing.advise("Its heartbeats come from somewhere, so this may be the wrong cluster.")}
	}
	return []Finding{missing.advise("If this is the right cluster, install it:", l.reinstall(target)...), served}
}

// checkStrays finds the syncers of this location that no target wants.
func (l *Location) checkStrays() (findings []Finding) {
	for _, s := range l.Cluster.Syncers.Value {
		id := s.Identity()
		if id.Cluster != l.LogicalCluster || l.Only != "" && id.Name != l.Only {
			continue
		}
		t := topic{"syncer", id.Name}
		switch i := slices.IndexFunc(l.Targets, func(target *Target) bool { return s.isFor(target.Identity()) }); {
		case i < 0:
			findings = append(findings, t.is(Warning, "Deployment %s runs a syncer for a target that does not exist", s).
				advise("Unless you register that target again, remove it:", l.removal(s)))
		case l.SyncerOf(l.Targets[i]) != s && id == l.Targets[i].Identity():
			findings = append(findings, t.is(Failed, "Deployments %s and %s both run its syncer", l.SyncerOf(l.Targets[i]), s).
				advise("Remove the installation that you do not want. For the second:", l.removal(s)))
		case l.SyncerOf(l.Targets[i]) != s:
			findings = append(findings, t.is(Warning, "Deployment %s is left from an earlier registration", s).advise("Remove it:", l.removal(s)))
		}
	}
	return findings
}

func (l *Location) checkServed(target *Target) Finding {
	t, served := topic{"served", target.Name}, l.Cluster.Served
	missing := slices.DeleteFunc(l.Synced(target), func(resource string) bool { return slices.Contains(served.Value, resource) })
	switch {
	case len(missing) == 0:
		return t.is(OK, "the cluster serves every synced resource")
	case served.Err != nil && served.Value == nil:
		return t.unchecked(served.Err)
	}
	f := t.is(Failed, "the cluster does not serve %s", strings.Join(missing, ", "))
	if served.Err != nil {
		f = f.list(strings.Split("its discovery fails in part: "+served.Err.Error(), "\n"))
	}
	return f.advise("Install the CRD or mend its APIService; the syncer needs no restart. To stop asking for it, " +
		"run sync with --replace-resources.").
		inspect(l.inCluster("api-resources"))
}

func (l *Location) checkAPIServices(targets []*Target) (findings []Finding) {
	t, services := topic{check: "apiservice"}, l.Cluster.APIServices
	if services.Err != nil {
		return []Finding{t.unchecked(services.Err)}
	}
	wanted := map[string]bool{}
	for _, target := range targets {
		for _, resource := range l.Synced(target) {
			wanted[schema.ParseGroupResource(resource).Group] = true
		}
	}
	for _, service := range services.Value {
		c := service.condition("Available")
		if c.Status != corev1.ConditionFalse {
			continue
		}
		f := topic{t.check, service.Name}.is(Warning, "it is not available. Syncing does not need it, but no namespace can finish terminating")
		if _, group, _ := strings.Cut(service.Name, "."); wanted[group] {
			f = topic{t.check, service.Name}.is(Failed, "it is not available, so the synced kinds of its group wait")
		}
		findings = append(findings, f.list([]string{c.Reason + ": " + c.Message}).
			advise("Mend its Service. If that was uninstalled, remove what is left:", l.inCluster(service.args("delete")...)))
	}
	return orElse(findings, t.is(OK, "every aggregated API is available"))
}

func (l *Location) checkNamespaces(targets []*Target) (findings []Finding) {
	t, namespaces := topic{check: "namespace"}, l.Cluster.Namespaces
	if namespaces.Err != nil {
		return []Finding{t.unchecked(namespaces.Err)}
	}
	for _, namespace := range namespaces.Value {
		ours := slices.ContainsFunc(targets,
			func(target *Target) bool { return target.Identity().Key() == namespace.Labels[workload.LabelTarget] })
		if since := namespace.DeletionTimestamp; ours && since != nil && l.waitingOrStuck(since.Time) == Failed {
			var causes []string
			for _, c := range namespace.Status.Conditions {
				if c.Status == corev1.ConditionTrue {
					causes = append(causes, c.Message)
				}
			}
			findings = append(findings, topic{t.check, namespace.Name}.is(Failed,
				"it has been terminating for %s, and takes no copy until it is gone", l.age(since.Time)).
				list(causes).advise("Mend any failing APIService, and remove what holds its remaining objects.").
				inspect(l.inCluster(namespace.args("describe")...)))
		}
		if ours && namespace.DeletionTimestamp == nil && !lifecycle.LocatorFits(namespace.metadata()) {
			findings = append(findings, topic{t.check, namespace.Name}.is(Failed,
				"its annotation %s is not the one that it was made with, so the syncer never deletes it", workload.AnnotationLocator).
				advise("Restore the annotation or, if nothing in it is needed, delete the namespace.").
				inspect(l.inCluster(namespace.args("describe")...)))
		}
	}
	return orElse(findings, t.is(OK, "none is stuck terminating, or has lost its locator"))
}
