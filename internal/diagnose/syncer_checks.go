package diagnose

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func (l *Location) logs(s *Syncer) string {
	return l.inCluster(s.args("logs", "--all-pods", "--tail=20")...)
}

// removal leaves the namespace, whose resolvers serve the pods that still run.
func (l *Location) removal(s *Syncer) string { return l.inCluster(s.args("delete")...) }

func (l *Location) checkSyncer(target *Target, s *Syncer) []Finding {
	return []Finding{l.checkArguments(target, s), l.checkPods(target, s), l.checkLease(target, s), l.checkRights(target, s)}
}

func (l *Location) checkArguments(target *Target, s *Syncer) Finding {
	t, own, id := topic{"syncer", target.Name}, s.Identity(), target.Identity()
	var wrong []string
	for _, a := range []struct{ flag, is, want string }{
		{"sync-target-name", own.Name, id.Name}, {"sync-target-uid", string(own.UID), string(id.UID)}, {"from-cluster", own.Cluster, id.Cluster},
	} {
		if a.is != a.want {
			wrong = append(wrong, fmt.Sprintf("--%s is %q, and must be %q", a.flag, a.is, a.want))
		}
	}
	for _, resource := range target.Resources.Value {
		if !slices.Contains(s.Given, resource) {
			wrong = append(wrong, "--resources lacks "+resource)
		}
	}
	if s.StaleToken {
		wrong = append(wrong, "its kubeconfig has another token than the one that kcp holds for it")
	}
	if len(wrong) == 0 {
		return t.is(OK, "Deployment %s runs %s, with this target's arguments", s, s.container().Image)
	}
	fix := l.reinstall(target)
	if s.fromManifest() && s.Deployment.Name != id.SyncerID() {
		fix = append(fix, l.removal(s))
	}
	return t.is(Failed, "Deployment %s does not match the target", s).list(wrong).advise("Give it the current manifest:", fix...)
}

func (l *Location) checkPods(target *Target, s *Syncer) Finding {
	t, wanted := topic{"pods", target.Name}, ptr.Deref(s.Deployment.Spec.Replicas, 1)
	switch {
	case wanted == 0:
		return t.is(Failed, "Deployment %s is scaled to 0", s).
			advise("Start it:", l.inCluster(s.args("scale", fmt.Sprint("--replicas=", max(target.Replicas, 1)))...))
	case s.Pods.Err != nil:
		return t.unchecked(s.Pods.Err)
	}
	var ready int32
	var lines []string
	for _, pod := range s.Pods.Value {
		if isReady(pod) && pod.DeletionTimestamp == nil {
			ready++
		} else {
			lines = append(lines, describePod(pod))
		}
	}
	if ready >= wanted {
		return t.is(OK, "%d of %d ready", ready, wanted)
	}
	for _, c := range s.Deployment.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
			lines = append(lines, c.Message)
		}
	}
	// A standby is always ready, so even one pod that is not may be the one that syncs.
	return t.is(Failed, "%d of %d ready", ready, wanted).list(lines).
		advise("A syncer that runs is not ready while it cannot use a server, a watch, its SyncTarget or its Lease.").
		inspect(l.logs(s), l.inCluster(s.args("describe")...))
}

func (l *Location) checkLease(target *Target, s *Syncer) Finding {
	t := topic{"lease", target.Name}
	off := strings.EqualFold(s.flag("leader-elect"), "false") ||
		s.Access.Value != nil && slices.ContainsFunc(s.Access.Value.Denied,
			func(r Right) bool { return r.Resource == "leases.coordination.k8s.io" })
	switch holder := l.holder(s.Lease.Value); {
	case s.Lease.Err != nil:
		return t.unchecked(s.Lease.Err)
	case holder != "":
		return t.is(OK, "%s is the leader", holder)
	case off && ptr.Deref(s.Deployment.Spec.Replicas, 1) > 1:
		return t.is(Failed, "leader election is off or denied, so the replicas all sync at once").
			advise("Run one:", l.inCluster(s.args("scale", "--replicas=1")...))
	case off:
		return t.is(Warning, "leader election is off or denied, so never run a second replica")
	}
	return t.is(Failed, "no replica holds it, so none syncs").
		advise("A syncer that runs takes it within its --lease-duration.").inspect(l.logs(s))
}

func (l *Location) checkRights(target *Target, s *Syncer) Finding {
	t, access := topic{"rbac", target.Name}, s.Access.Value
	if s.Access.Err != nil {
		return t.unchecked(s.Access.Err)
	}
	synced := append(l.Synced(target), "configmaps", "secrets", "namespaces", "customresourcedefinitions.apiextensions.k8s.io")
	// The stock manifest cannot patch namespaces, and is enough to sync.
	needed := slices.ContainsFunc(access.Denied, func(r Right) bool {
		return r.Namespace == "" && slices.Contains(synced, r.Resource) && r != Right{Verb: "patch", Resource: "namespaces"}
	})
	switch {
	case access.Gone:
		return t.is(Failed, "%s does not exist in the cluster", access.User).advise("Apply the manifest again:", l.reinstall(target)...)
	case needed:
		return t.is(Failed, "the cluster denies %s rights that syncing needs", access.User).list(describeRights(access.Denied)).
			advise("Apply the manifest again:", l.reinstall(target)...)
	case len(access.Denied) > 0:
		return t.is(Warning, "%s can sync, but features that need these rights are off", access.User).list(describeRights(access.Denied)).
			advise("Apply the manifest, and restart the syncer:",
				append(l.reinstall(target), l.inCluster(append([]string{"rollout"}, s.args("restart")...)...))...)
	}
	return t.is(OK, "%s has its rights in the cluster", access.User)
}

// Synced returns the resources whose objects a target's syncer copies, besides ConfigMaps and Secrets.
func (l *Location) Synced(target *Target) []string {
	resources := slices.Clone(target.Resources.Value)
	for _, r := range target.Status.SyncedResources {
		// kcp v0.11 adds those of the target's exports, and never hands Pods to a syncer.
		if name := r.GroupResource().String(); l.Can.PublishesAPIs && !l.Can.Withholds(name) && !slices.Contains(resources, name) {
			resources = append(resources, name)
		}
	}
	return resources
}
