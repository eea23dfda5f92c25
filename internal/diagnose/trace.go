package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// Trace is what a tenant can read about one object.
type Trace struct {
	*Workspace
	// Kind is as it was typed. Resource is empty if the workspace serves no such kind.
	Kind     string
	Resource schema.GroupResource
	// Namespace is empty for a cluster-scoped object.
	Namespace, Name string

	Object Fact[*Object]
	// Home is the namespace whose placement the object follows.
	Home Fact[*Object]
	// Mirrors are the namespace's mirrored Pods, ReplicaSets and Jobs.
	Mirrors Fact[[]*Object]
}

// HomeName names the namespace whose placement the object follows.
func (t *Trace) HomeName() string {
	if t.Resource == kube.Namespaces {
		return t.Name
	}
	return cmp.Or(t.Namespace, metav1.NamespaceDefault)
}

// Check follows the object from its kind to its pods. It stops where the rest would mean nothing.
func (t *Trace) Check() []Finding {
	kind, synced := t.checkKind()
	findings := append([]Finding{kind}, t.checkBindings()...)
	if !synced {
		return findings
	}
	object := topic{"object", t.Resource.String() + "/" + t.Name}
	switch {
	case t.Object.Err != nil:
		return append(findings, object.unchecked(t.Object.Err))
	case t.Object.Value == nil:
		return append(findings, t.missing(object))
	}
	findings = append(findings, object.is(OK, "made %s ago", t.age(t.Object.Value.CreationTimestamp.Time)), t.checkHome())
	findings = slices.Concat(findings, t.checkHeartbeats(t.keys()), t.locateCopies(), t.checkFate(), t.checkObject(), t.checkPods())
	if translate.RunsPods(t.Resource) {
		findings = append(findings, t.checkGateway())
	}
	return findings
}

// checkKind also reports whether there is anything more to trace.
func (t *Trace) checkKind() (Finding, bool) {
	kind := topic{"kind", t.Resource.String()}
	switch {
	case t.Resource.Empty() && t.Served.Err != nil:
		return topic{"kind", t.Kind}.unchecked(t.Served.Err), false
	case t.Resource.Empty():
		return topic{"kind", t.Kind}.is(Failed, "workspace %s serves no such kind", t.Path).
			advise("Check the spelling. A location offers a kind once its operator has named it in `sync --resources`.").
			inspect(t.kubectl("api-resources")), false
	case t.Resource == kube.Namespaces, slices.Contains(t.Synced(), t.Resource.String()):
		return kind.is(OK, "served and synced"), true
	case t.Resource == kube.ServiceAccounts:
		return kind.is(Warning, "it stays in kcp, unless the operator syncs serviceaccounts; pods get its token from there"), false
	case t.Resource == kube.Quotas && slices.ContainsFunc(t.Bindings.Value, func(b Binding) bool { return b.Offered.Index(t.Resource.String()) >= 0 }):
		return kind.is(Failed, "it is not enforced on pods, since the workspace has not accepted the location's claim").
			advise("Accept the claim:", t.plugin("bind", t.binding().Location)), false
	case t.Can.Withholds(t.Resource.String()):
		return kind.is(Failed, "kcp v0.11 hands no Pod to a syncer").advise("Run it through a Deployment."), false
	case t.Bindings.Err != nil:
		return kind.is(Unchecked, "served; whether it is synced was not checked, since the bindings cannot be read"), true
	}
	return kind.is(Failed, "served, but by no location, so its objects stay in kcp").
		advise("Only ConfigMaps, Secrets and a location's APIs are synced. For a CRD, " +
			"the operator installs it in the clusters and names it in `sync --resources`."), false
}

func (t *Trace) missing(object topic) Finding {
	if t.Namespace == "" {
		return object.is(Failed, "it does not exist").inspect(t.kubectl("get", t.Resource.String()))
	}
	f := object.is(Failed, "it does not exist in namespace %s", t.Namespace)
	if t.Home.Err == nil && t.Home.Value == nil {
		f.Message += ", and nor does that namespace"
	}
	return f.inspect(t.kubectl("get", t.Resource.String(), "--all-namespaces"))
}

func (t *Trace) checkHome() Finding {
	home := topic{"placement", t.HomeName()}
	switch {
	case t.Home.Err != nil:
		return home.unchecked(t.Home.Err)
	case t.hasOutlivedNamespace():
		return home.is(Failed, "the namespace does not exist")
	case t.Home.Value == nil:
		return home.is(Failed, "the namespace does not exist, so the object has no cluster").
			advise("Make the namespace, or delete the object:", t.kubectl("create", "namespace", t.HomeName()))
	case t.Home.Value.DeletionTimestamp != nil && t.Resource != kube.Namespaces:
		return home.is(Warning, "the namespace is being deleted, with all that it holds")
	}
	return t.checkNamespace(t.Home.Value)
}

// keys returns the targets that should have the object or, if its namespace cannot tell, those that hold it.
func (t *Trace) keys() []string {
	if keys := t.keysOf(t.Home.Value); len(keys) > 0 {
		return keys
	}
	return t.holders()
}

func (t *Trace) holders() (keys []string) {
	for _, finalizer := range t.Object.Value.Finalizers {
		if key := holderOf(finalizer); key != "" {
			keys = append(keys, key)
		}
	}
	return keys
}

// locateCopies names the cluster's namespace. That is a hash over the target's UID, which is kept from tenants.
func (t *Trace) locateCopies() (findings []Finding) {
	if t.Namespace == "" && t.Resource != kube.Namespaces {
		return nil
	}
	cluster := t.Object.Value.cluster()
	for _, key := range t.keys() {
		where := topic{check: "downstream"}
		f := where.is(Skipped, "only the operator of %s can tell the namespace's name there", t.describeTargets([]string{key}, t.Home.Value))
		if target := t.target(key); target != nil {
			name := workload.Locator{SyncTarget: target.Identity(), Cluster: cluster, Namespace: t.HomeName()}.DownstreamNamespace()
			f = where.is(OK, "its namespace on %s is %s, unless an earlier registration made it", target.Name, name)
		}
		columns := `--output=custom-columns=NAME:.metadata.name,SOURCE:.metadata.annotations.` +
			strings.ReplaceAll(workload.AnnotationLocator, ".", `\.`)
		findings = append(findings, f.inspect(t.inCluster("get", "namespaces", "--selector="+workload.LabelTarget+"="+key, columns)+
			" | "+words("grep", "-F", fmt.Sprintf(`"cluster":%q,"namespace":%q`, cluster, t.HomeName()))))
	}
	return findings
}

func (t *Trace) checkPods() []Finding {
	o, pods := t.Object.Value, topic{check: "pods"}
	_, mirror := o.mirror()
	switch {
	case o.Kind == "Pod" && o.Resource.Group == "" && (mirror || o.IsHeld()):
		return []Finding{judgePods(pods, []*Object{o})}
	case !t.MakesPods():
		return nil
	case t.Can.SyncerWorkspaces:
		return []Finding{pods.is(Skipped, "not checked: kcp v0.11 shows no pods")}
	case !slices.Contains(t.Served.Value, "pods"):
		return []Finding{pods.is(Skipped, "not checked: the location does not offer pods")}
	case t.Mirrors.Err != nil:
		return []Finding{pods.unchecked(t.Mirrors.Err)}
	}
	return []Finding{judgePods(pods, podsOf(o, t.Mirrors.Value))}
}

// MakesPods reports whether the kind's pods have mirrors.
func (t *Trace) MakesPods() bool {
	return slices.Contains([]string{
		"deployments.apps", "replicasets.apps", "statefulsets.apps", "daemonsets.apps", "jobs.batch", "cronjobs.batch",
	}, t.Resource.String())
}

// podsOf returns the pods that an object owns, itself or by way of a ReplicaSet or Job.
func podsOf(owner *Object, mirrors []*Object) (pods []*Object) {
	ownedBy := func(o, owner *Object) bool {
		return slices.ContainsFunc(o.OwnerReferences, func(r metav1.OwnerReference) bool { return r.UID == owner.UID })
	}
	owners := []*Object{owner}
	for _, mirror := range mirrors {
		if mirror.Kind != "Pod" && ownedBy(mirror, owner) {
			owners = append(owners, mirror)
		}
	}
	for _, mirror := range mirrors {
		if mirror.Kind == "Pod" && slices.ContainsFunc(owners, func(owner *Object) bool { return ownedBy(mirror, owner) }) {
			pods = append(pods, mirror)
		}
	}
	return pods
}

// judgePods only warns: whether the workload as a whole is well is for its own status to say.
func judgePods(t topic, pods []*Object) Finding {
	var lines []string
	well := 0
	for _, pod := range pods {
		if isReady(pod) || pod.Status.Phase == "Succeeded" {
			well++
			lines = append(lines, describePod(pod))
		} else {
			lines = slices.Insert(lines, 0, describePod(pod))
		}
	}
	status := OK
	if well < len(pods) {
		status = Warning
	}
	return t.is(status, "%d of %d ready or finished", well, len(pods)).list(lines)
}
