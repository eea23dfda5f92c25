package warnings

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

const (
	maxFindings = 3
	// noticeLife is how long an Event counts when nothing else tells that its cause has ended.
	noticeLife = 10 * time.Minute
)

// finding is one thing that is wrong. Those with one reason and subject are duplicates.
type finding struct {
	reason, subject, detail string
	at                      time.Time
}

// family is a copy, followed by everything that it owns.
type family struct {
	members []downstream.Member
	notices func(types.UID) []downstream.Notice
	now     time.Time
}

// findings prefers an object's state, which clears by itself, to its Events, which outlive their cause.
func (f family) findings() (all []finding) {
	if root := f.members[0]; root.Key.Resource == kube.Jobs && translate.Finished(kube.Jobs, root.Object) {
		return nil // Its own conditions say how it ended.
	}
	for _, member := range f.members {
		if member.DeletionTimestamp != nil {
			continue
		}
		found := f.stateFindings(member)
		if len(found) == 0 {
			found = f.noticeFindings(member)
		}
		all = append(all, found...)
	}
	return all
}

func (f family) stateFindings(member downstream.Member) []finding {
	switch member.Key.Resource {
	case kube.Pods:
		return podFindings(kube.Field[corev1.PodStatus](member.Object, "status"))
	case kube.ReplicaSets, kube.Controllers:
		if c := statusOf(member.Object).condition("ReplicaFailure"); c.Status == metav1.ConditionTrue {
			return []finding{f.replicaFailure(member, c)}
		}
	}
	return nil
}

// replicaFailure takes its words from the newest Event, since the condition keeps the first refusal when the cause changes.
func (f family) replicaFailure(member downstream.Member, c metav1.Condition) finding {
	newest := downstream.Notice{Message: c.Message, Last: c.LastTransitionTime.Time}
	for _, notice := range f.notices(member.UID) {
		if notice.Reason == c.Reason && !notice.Last.Before(newest.Last) && (notice.Last.After(newest.Last) || isAboutShare(newest.Message)) {
			newest = notice
		}
	}
	found := finding{reason: c.Reason, detail: newest.Message}
	if isAboutShare(found.detail) {
		found.subject = quota.Name // Another cause is for somebody else to mend, and so is news.
	}
	return found
}

// isAboutShare is true of a refusal that often passes within the second, and so loses a tie.
func isAboutShare(message string) bool { return quota.Requested(message) != nil }

func podFindings(status corev1.PodStatus) (found []finding) {
	if status.Phase == corev1.PodSucceeded || status.Phase == corev1.PodFailed {
		return nil
	}
	for _, c := range status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason != corev1.PodReasonSchedulingGated {
			found = append(found, finding{reason: "FailedScheduling", detail: c.Message})
		}
	}
	for _, container := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		if reason, detail := containerTrouble(container); reason != "" {
			found = append(found, finding{
				reason: reason, subject: container.Name + " " + container.Image, detail: fmt.Sprintf("container %q %s", container.Name, detail),
			})
		}
	}
	return found
}

// containerTrouble gives one answer for all the states that a failing container cycles through.
func containerTrouble(c corev1.ContainerStatus) (reason, detail string) {
	waiting := cmp.Or(c.State.Waiting, &corev1.ContainerStateWaiting{})
	exit := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
	switch waiting.Reason {
	case "ErrImagePull", "ImagePullBackOff":
		return "ImagePullBackOff", fmt.Sprintf("cannot pull %q: %s", c.Image, waiting.Message)
	case "CrashLoopBackOff":
		exit = cmp.Or(exit, &corev1.ContainerStateTerminated{})
	case "", "ContainerCreating", "PodInitializing":
		if c.Ready || c.RestartCount < 2 || exit == nil || exit.ExitCode == 0 {
			return "", ""
		}
	default:
		return waiting.Reason, "cannot start: " + waiting.Message
	}
	return "CrashLoopBackOff", fmt.Sprintf("keeps exiting with code %d (%s)", exit.ExitCode, cmp.Or(exit.Reason, "Unknown"))
}

func (f family) noticeFindings(member downstream.Member) (found []finding) {
	for _, notice := range f.notices(member.UID) {
		if notice.Type == corev1.EventTypeWarning && f.stands(member, notice) {
			found = append(found, finding{reason: notice.Reason, detail: notice.Message, at: notice.Last})
		}
	}
	return found
}

// stateReasons are those of a pod's Events whose cause its status shows for as long as it lasts.
var stateReasons = []string{"FailedScheduling", "Failed", "BackOff", "InspectFailed", "ErrImageNeverPull"}

// stands reports whether the cause of an Event may still be there.
func (f family) stands(member downstream.Member, notice downstream.Notice) bool {
	status, fresh := statusOf(member.Object), f.now.Sub(notice.Last) < noticeLife
	switch member.Key.Resource {
	case kube.Pods:
		ready := status.condition("Ready")
		return ready.Status != metav1.ConditionTrue && !translate.Finished(kube.Pods, member.Object) && fresh &&
			!slices.Contains(stateReasons, notice.Reason) && (status.Phase == "Pending" || notice.Reason == "Unhealthy")
	case kube.Deployments, kube.ReplicaSets, kube.Controllers:
		return false // Their conditions say it all.
	case kube.StatefulSets:
		wanted := kube.Field[struct {
			Replicas int `json:"replicas"`
		}](member.Object, "spec").Replicas
		return status.Replicas < wanted && !f.madeChildAfter(member, notice.Last)
	case kube.DaemonSets:
		return status.Scheduled < status.Desired && !f.madeChildAfter(member, notice.Last)
	case kube.Jobs:
		return !translate.Finished(kube.Jobs, member.Object) && !f.madeChildAfter(member, notice.Last) && fresh
	case kube.CronJobs:
		return !f.madeChildAfter(member, notice.Last) && fresh
	case kube.Claims:
		return status.Phase != string(corev1.ClaimBound)
	case kube.Services:
		// Any other Service has nothing to wait for, and only passing Events about its endpoints.
		balanced := kube.Field[corev1.ServiceSpec](member.Object, "spec").Type == corev1.ServiceTypeLoadBalancer
		return balanced && len(status.LoadBalancer.Ingress) == 0 && fresh
	case kube.Ingresses:
		return len(status.LoadBalancer.Ingress) == 0 && fresh
	case kube.Autoscalers:
		return status.condition("ScalingActive").Status == metav1.ConditionFalse ||
			status.condition("AbleToScale").Status == metav1.ConditionFalse
	}
	return status.condition("Ready").Status != metav1.ConditionTrue && fresh
}

// madeChildAfter counts the Event's own second, since a cause that lasts is reported again later.
func (f family) madeChildAfter(owner downstream.Member, at time.Time) bool {
	return slices.ContainsFunc(f.members, func(m downstream.Member) bool {
		return metav1.IsControlledBy(m.Object, owner.Object) && !m.CreationTimestamp.Time.Before(at.Truncate(time.Second))
	})
}

// status has the fields, of several kinds, that tell whether an object is well.
type status struct {
	Phase        string             `json:"phase"`
	Replicas     int                `json:"replicas"`
	Scheduled    int                `json:"currentNumberScheduled"`
	Desired      int                `json:"desiredNumberScheduled"`
	Conditions   []metav1.Condition `json:"conditions"`
	LoadBalancer struct {
		Ingress []struct{} `json:"ingress"`
	} `json:"loadBalancer"`
}

func statusOf(object *kube.Object) status { return kube.Field[status](object, "status") }

func (s status) condition(conditionType string) metav1.Condition {
	for _, c := range s.Conditions {
		if c.Type == conditionType {
			return c
		}
	}
	return metav1.Condition{}
}

// summary is a verdict, with what it is about.
type summary struct {
	health.Problem
	// topics is equal for summaries that differ only in their words.
	topics string
}

// conditionReason is what the schema of a standard condition allows.
var conditionReason = regexp.MustCompile(`^[A-Za-z]\w{0,63}$`)

// summarize does not depend on the order of the findings, nor on how many pods share one.
func summarize(findings []finding) summary {
	findings = slices.Clone(findings)
	for i, f := range findings {
		if !conditionReason.MatchString(f.reason) {
			findings[i].reason = "Warning"
		}
	}
	slices.SortFunc(findings, func(a, b finding) int {
		return cmp.Or(strings.Compare(a.reason, b.reason), strings.Compare(a.subject, b.subject), b.at.Compare(a.at),
			strings.Compare(a.detail, b.detail))
	})
	findings = slices.CompactFunc(findings, func(a, b finding) bool { return a.reason == b.reason && a.subject == b.subject })
	var s summary
	var lines []string
	for _, f := range findings[:min(len(findings), maxFindings)] {
		s.Reason = cmp.Or(s.Reason, f.reason)
		s.topics += f.reason + " " + f.subject + "\n"
		lines = append(lines, f.reason+": "+f.detail)
	}
	s.Message = strings.Join(lines, "\n")
	return s
}
