package diagnose

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// checkObject reads what the object itself shows. It returns at least one finding.
func (t *Trace) checkObject() []Finding {
	o := t.Object.Value
	stamp, mirror := o.mirror()
	switch {
	case t.hasOutlivedNamespace():
		return []Finding{t.explainOutlived()}
	case o.DeletionTimestamp != nil:
		return append(t.checkDeletion(), t.checkAnnotations()...)
	case mirror:
		return []Finding{t.explainMirror(stamp)}
	case t.Resource == kube.Namespaces:
		return []Finding{topic{check: "sync"}.is(OK, "a namespace is made in the cluster with its first copy")}
	}
	sync := t.checkSync()
	findings := append([]Finding{sync}, t.checkAnnotations()...)
	if sync.Status == OK && o.IsHeld() {
		findings = append(findings, t.checkStatus()...)
	}
	if reason, message := o.complaint(workload.ConditionHealthy, workload.AnnotationWarning); message != "" {
		findings = append(findings, t.explainWarning(reason, message))
	}
	return findings
}

func (t *Trace) explainWarning(reason, message string) Finding {
	f := topic{check: "health"}.is(Failed, "its copy does not run well%s", parenthesis(reason)).list(strings.Split(message, "\n"))
	if quota.IsFull(message) {
		return t.adviseRoom(f)
	}
	return f.advise("Correct the object, or what it refers to. The warning clears by itself.", t.kubectl(t.Object.Value.args("edit")...))
}

func (t *Trace) adviseRoom(f Finding) Finding {
	return f.advise("Free some of the workspace's quota, or ask the location's operator for more. It then goes on by itself.").inspect(t.plugin("usage"))
}

func parenthesis(text string) string {
	if text == "" {
		return ""
	}
	return " (" + text + ")"
}

func (t *Trace) explainMirror(stamp workload.MirrorStamp) Finding {
	o := t.Object.Value
	f := topic{check: "mirror"}.is(OK, "this is a read-only image of a %s on %s; edits to it are undone",
		o.Kind, t.describeTargets([]string{stamp.Target}, t.Home.Value))
	if owner := metav1.GetControllerOf(o); owner != nil {
		return f.inspect(t.plugin("trace", strings.TrimLeft(owner.Kind, "-")+"/"+owner.Name, "--namespace="+o.Namespace))
	}
	return f
}

func (t *Trace) checkSync() Finding {
	o, sync := t.Object.Value, topic{check: "sync"}
	if reason, message := o.syncError(); message != "" {
		return t.explainError(sync.is(Failed, "it cannot be applied%s; any earlier copy keeps running", parenthesis(reason)).
			list([]string{message}), reason, message)
	}
	keys, holders := t.keys(), t.holders()
	lacking := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return slices.Contains(holders, key) })
	plain := t.Resource == kube.ConfigMaps || t.Resource == kube.Secrets || t.Resource == kube.Quotas
	switch placed := len(t.keysOf(t.Home.Value)) > 0; {
	case !placed && t.Home.Err == nil:
		return sync.is(Skipped, "not checked: %s", lifecycle.Decide(t.facts("")).Reason)
	case plain && !t.Can.SyncerWorkspaces:
		return sync.is(Skipped, "it shows no error; whether it was copied cannot be seen, since a syncer leaves no mark on this kind")
	case plain && len(holders) > 0:
		return sync.is(Skipped, "taken up by %s; kcp v0.11 shows this kind's errors only to the operator", t.describeTargets(holders))
	case len(keys) > 0 && len(lacking) == 0:
		return sync.is(OK, "taken up by %s, without an error", t.describeTargets(keys, t.Home.Value))
	}
	return sync.is(t.waitingOrStuck(o.edited()), "%s has not taken it up: its finalizer is missing after %s",
		cmp.Or(t.describeTargets(lacking, t.Home.Value), "a syncer"), t.age(o.edited())).
		advise("The syncer is stopped or cut off, or kcp refuses its writes to this API. " + askOperator)
}

func (t *Trace) explainError(f Finding, reason, message string) Finding {
	o := t.Object.Value
	switch {
	case strings.Contains(message, workload.AnnotationRecreate):
		return f.advise("Undo the change, or have the copy deleted and made again, which loses a volume claim's data:",
			t.kubectl(o.args("annotate", "--overwrite", workload.AnnotationRecreate+"=true")...))
	case reason == "ClaimNotAccepted" && t.binding().Location != "":
		return f.advise("Accept the claims again:", t.plugin("bind", t.binding().Location))
	case quota.IsFull(message):
		return t.adviseRoom(f)
	case reason == "" || reason == "Rejected":
		return f.advise("Correct the object. If a quota or a policy refuses it, it is tried again within 30s of that being lifted.",
			t.kubectl(o.args("edit")...))
	}
	return f.advise(askOperator)
}

// replicated are the kinds whose ready replicas should reach spec.replicas.
var replicated = []string{"deployments.apps", "replicasets.apps", "statefulsets.apps"}

func (t *Trace) checkStatus() []Finding {
	o, status := t.Object.Value, topic{check: "status"}
	observed, counted := o.Status.ObservedGeneration, slices.Contains(replicated, t.Resource.String())
	late := t.waitingOrStuck(o.edited())
	switch failed := o.condition("Failed"); {
	case observed != nil && *observed < o.Generation && o.flag(workload.AnnotationPaused):
		return []Finding{status.is(Warning, "the cluster runs generation %d, and %d waits for the pause to end", *observed, o.Generation)}
	case observed != nil && *observed < o.Generation:
		return []Finding{
			status.is(late, "the cluster has seen generation %d, and not yet %d after %s", *observed, o.Generation, t.age(o.edited())).
				advise("If this lasts: " + askOperator),
		}
	case observed == nil && counted:
		return []Finding{status.is(late, "none has come back in %s", t.age(o.edited())).advise("If this lasts: " + askOperator)}
	case failed.Status == corev1.ConditionTrue || o.Status.Phase == "Failed":
		return []Finding{
			status.is(Failed, "it has failed%s", parenthesis(cmp.Or(failed.Message, failed.Reason))).inspect(t.kubectl(o.args("describe")...)),
		}
	case counted:
		return []Finding{t.checkReplicas(status, late)}
	case o.condition("Ready").Status == corev1.ConditionFalse && o.Status.Phase != "Succeeded", o.Status.Phase == "Pending":
		return []Finding{
			status.is(Warning, "the cluster says that it is not ready%s", parenthesis(cmp.Or(o.condition("Ready").Message, o.Status.Phase))),
		}
	case observed != nil:
		return []Finding{status.is(OK, "the cluster has seen generation %d", *observed)}
	}
	return []Finding{status.is(Skipped, "not checked: its status does not tell which generation the cluster has seen")}
}

// checkReplicas goes by the cluster's own count, since an autoscaler there may have overruled spec.replicas.
func (t *Trace) checkReplicas(status topic, late Status) Finding {
	o := t.Object.Value
	wanted := cmp.Or(o.Status.Replicas, ptr.Deref(o.Spec.Replicas, 1))
	summary := fmt.Sprintf("the cluster has seen generation %d, and %d of %s ready",
		o.Generation, o.Status.ReadyReplicas, count(int(wanted), "replica"))
	switch {
	case o.Status.ReadyReplicas >= wanted:
		return status.is(OK, "%s", summary)
	case o.Spec.Paused:
		return status.is(Warning, "%s; spec.paused holds its rollout", summary).
			advise("To go on:", t.kubectl(append([]string{"rollout"}, o.args("resume")...)...))
	}
	var causes []string
	for _, c := range o.Status.Conditions {
		if c.Status == corev1.ConditionFalse && c.Type != workload.ConditionHealthy ||
			c.Status == corev1.ConditionTrue && c.Type == "ReplicaFailure" {
			causes = append(causes, c.Type+": "+c.Message)
		}
	}
	return status.is(late, "%s", summary).list(causes).inspect(t.kubectl(o.args("describe")...))
}

// checkDeletion has a finding for each holder, with the command that removes that one finalizer and no other.
func (t *Trace) checkDeletion() (findings []Finding) {
	o := t.Object.Value
	status, age := t.waitingOrStuck(o.DeletionTimestamp.Time), t.age(o.DeletionTimestamp.Time)
	for i, finalizer := range slices.Backward(o.Finalizers) { // Backward, so that one removal does not shift the next.
		deletion := topic{"deletion", finalizer}
		f := deletion.is(status, "deleted %s ago, and held by this finalizer, which is not a syncer's", age)
		advice := "Its own controller should remove it. If there is none:"
		if key := holderOf(finalizer); key != "" {
			f = deletion.is(status, "deleted %s ago, and held by %s, which %s",
				age, t.describeTargets([]string{key}, t.Home.Value), t.holdsFor(key))
			advice = askOperator + " As a last resort, let it go, and leave the copy to the syncer's sweep:"
			if _, message := o.syncError(); message != "" {
				f.Details = []string{message}
			}
		}
		if status == Failed {
			f = f.advise(advice, t.kubectl(o.args("patch", "--type=json", "--patch="+removeFinalizer(i, finalizer))...))
		}
		findings = append(findings, f)
	}
	var causes []string
	for _, c := range o.Status.Conditions {
		if t.Resource == kube.Namespaces && c.Status == corev1.ConditionTrue {
			causes = append(causes, c.Message)
		}
	}
	return orElse(findings, topic{check: "deletion"}.is(status, "deleted %s ago, and not gone yet", age).
		list(causes).inspect(t.plugin("doctor")))
}

// holdsFor says what a target does before it takes its finalizer off.
func (t *Trace) holdsFor(key string) string {
	if facts := t.facts(key); !facts.Released {
		return describeDecision(lifecycle.Decide(facts))
	}
	return "deletes the pod that it shows" // The finalizer is a mirror's.
}

// removeFinalizer returns a JSON patch that fails if the list has changed.
func removeFinalizer(index int, finalizer string) string {
	value, _ := json.Marshal(finalizer) // A string always encodes.
	return fmt.Sprintf(`[{"op":"test","path":"/metadata/finalizers/%[1]d","value":%[2]s},`+
		`{"op":"remove","path":"/metadata/finalizers/%[1]d"}]`, index, value)
}
