package diagnose

import (
	"maps"
	"slices"
	"strings"

	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func (l *Location) checkFinalizers() (findings []Finding) {
	t := topic{check: "finalizers"}
	if l.Held.Err != nil {
		return []Finding{t.unchecked(l.Held.Err)}
	}
	byKey := map[string][]*Object{}
	for _, object := range l.Held.Value {
		for _, finalizer := range object.Finalizers {
			if key := holderOf(finalizer); key != "" {
				byKey[key] = append(byKey[key], object)
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		i := slices.IndexFunc(l.Targets, func(target *Target) bool { return target.Identity().Key() == key })
		switch {
		case i < 0:
			findings = append(findings, l.abandoned(key, byKey[key]))
		case l.Only == "" || l.Only == l.Targets[i].Name:
			findings = append(findings, l.stuck(l.Targets[i], byKey[key])...)
		}
	}
	return orElse(findings, t.is(OK, "none is stuck"))
}

func (r Run) isStuck(o *Object) bool {
	return o.DeletionTimestamp != nil && r.waitingOrStuck(o.DeletionTimestamp.Time) == Failed
}

// isOnlyEvicted reads a syncer's own virtual workspace, which shows an eviction as a deletion without a grace period.
func (l *Location) isOnlyEvicted(o *Object) bool {
	return l.Can.SyncerWorkspaces && o.DeletionGracePeriodSeconds == nil
}

func (l *Location) stuck(target *Target, held []*Object) []Finding {
	var lines, resources []string
	for _, object := range held {
		if l.isStuck(object) {
			line := object.locate() + ", for " + l.age(object.DeletionTimestamp.Time)
			if facts := l.factsOf(object, target.Identity().Key()); l.isOnlyEvicted(object) {
				line += "; it is not deleted, but kcp has taken it off the target"
			} else if !facts.Released {
				line += "; the target " + describeDecision(lifecycle.Decide(facts))
			}
			if _, message := object.syncError(); message != "" {
				line += ": " + message
			}
			lines, resources = append(lines, line), append(resources, object.Resource.String())
		}
	}
	if len(lines) == 0 {
		return nil
	}
	slices.Sort(lines)
	f := topic{"finalizers", target.Name}.is(Failed, "its finalizer holds up %s", count(len(lines), "deletion")).list(lines)
	if IsAlive(target.SyncTarget, l.Now) {
		slices.Sort(resources)
		copies := l.inCluster("get", strings.Join(slices.Compact(resources), ","), "--all-namespaces",
			"--selector="+workload.LabelTarget+"="+target.Identity().Key(),
			"--output=custom-columns=NAMESPACE:.metadata.namespace,NAME:.metadata.name,"+
				"DELETED:.metadata.deletionTimestamp,FINALIZERS:.metadata.finalizers")
		return []Finding{f.advise("Remove what holds the copy in the cluster, and mend any condition that is false.").inspect(copies)}
	}
	return []Finding{
		f.advise("Bring its syncer back. Only if the cluster is gone for good, unregister it:", l.plugin("detach", target.Name, "--force")),
	}
}

// abandoned is for the finalizer of a target that is no longer registered.
func (l *Location) abandoned(key string, held []*Object) Finding {
	var lines []string
	for _, object := range held {
		lines = append(lines, object.locate())
	}
	slices.Sort(lines)
	subject, fix := key, l.plugin("detach", "--force")+" "+variable("NAME")
	if name := l.formerName(key); name != "" {
		subject, fix = name, l.plugin("detach", name, "--force")
	}
	return topic{"finalizers", subject}.is(Failed, "this target no longer exists, and its finalizer is still on %s",
		count(len(held), "object")).list(lines).
		advise("Register it again, or give it up and release them. Its copies stay in the cluster:", fix)
}

// formerName finds the name that a key is the hash of, among the names that are left in the location.
func (l *Location) formerName(key string) string {
	names := []string{l.Only}
	for _, imported := range l.Imports.Value {
		names = append(names, imported.Target)
	}
	for _, namespace := range l.Namespaces.Value {
		if placement, _ := placementOf(namespace, l.LogicalCluster); placement.Target != nil {
			names = append(names, placement.Target.Name)
		}
	}
	for _, name := range names {
		if l.identity(name).Key() == key {
			return name
		}
	}
	return ""
}
