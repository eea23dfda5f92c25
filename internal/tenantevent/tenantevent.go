// Package tenantevent puts a cluster's Events into their tenants' names.
package tenantevent

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Translator reads the caches of both sides.
type Translator struct {
	Sources  *upstream.Sources
	Upstream upstream.Upstream
	Notices  *downstream.Notices
}

// Subject returns the source, or the mirror, that a cluster's Event is about.
func (t Translator) Subject(key kube.Key, event *kube.Object) (upstream.Source, bool) {
	lineage := t.Notices.Subject(key, event)
	if len(lineage) == 0 {
		return upstream.Source{}, false
	}
	if root := lineage[len(lineage)-1]; !root.Loose {
		source, found := t.Sources.Get(root.Key)
		if !found || t.Upstream.State(source) != upstream.Active || !translate.MadeFrom(root.Object, source.Object) {
			return source, false
		}
		if len(lineage) == 1 || !t.Sources.Copied(lineage[0].Key.Resource) {
			return source, true
		}
	}
	mirror, found := t.Sources.Get(lineage[0].Key)
	if !found {
		return mirror, false
	}
	stamp, _ := workload.MirrorStampOf(mirror.Kind, mirror.Object)
	return mirror, stamp.UID == lineage[0].UID
}

// Event returns a cluster's Event as one about its subject.
func Event(event *kube.Object, subject upstream.Source) corev1.Event {
	notice := downstream.NoticeOf(event)
	return corev1.Event{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Event"}, ObjectMeta: metav1.ObjectMeta{Name: notice.Name, Namespace: subject.Namespace},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: subject.APIVersion, Kind: subject.Kind, Namespace: subject.Namespace, Name: subject.Name, UID: subject.UID,
			FieldPath: notice.About.FieldPath,
		},
		Type: notice.Type, Reason: notice.Reason, Message: translate.Message(notice.Message, subject.Key, subject.Object, event.Namespace),
		Source: corev1.EventSource{Component: notice.Component},
		Count:  notice.Count, FirstTimestamp: metav1.NewTime(notice.First), LastTimestamp: metav1.NewTime(notice.Last),
	}
}
