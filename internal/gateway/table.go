package gateway

import (
	"cmp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
)

// eventColumns are those of `kubectl get events`. The ones with a priority need -o wide.
var eventColumns = []metav1.TableColumnDefinition{
	{Name: "Last Seen", Type: "string"}, {Name: "Type", Type: "string"}, {Name: "Reason", Type: "string"}, {Name: "Object", Type: "string"},
	{Name: "Subobject", Type: "string", Priority: 1}, {Name: "Source", Type: "string", Priority: 1}, {Name: "Message", Type: "string"},
	{Name: "First Seen", Type: "string", Priority: 1}, {Name: "Count", Type: "string", Priority: 1},
	{Name: "Name", Type: "string", Format: "name", Priority: 1},
}

func eventTable(meta metav1.ListMeta, events ...corev1.Event) metav1.Table {
	table := metav1.Table{
		TypeMeta: metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: "Table"},
		ListMeta: meta, ColumnDefinitions: eventColumns, Rows: []metav1.TableRow{},
	}
	for _, event := range events {
		event.APIVersion, event.Kind = "v1", "Event"
		series, about := cmp.Or(event.Series, &corev1.EventSeries{}), event.InvolvedObject
		first := cmp.Or(event.FirstTimestamp.Time, event.EventTime.Time)
		table.Rows = append(table.Rows, metav1.TableRow{Object: runtime.RawExtension{Object: &event}, Cells: []any{
			age(cmp.Or(series.LastObservedTime.Time, event.LastTimestamp.Time, first)), event.Type, event.Reason,
			strings.ToLower(about.Kind) + "/" + about.Name, about.FieldPath, cmp.Or(event.Source.Component, event.ReportingController),
			strings.TrimSpace(event.Message), age(first), max(event.Count, series.Count, 1), event.Name,
		}})
	}
	return table
}

func age(t time.Time) string {
	if t.IsZero() {
		return "<unknown>"
	}
	return duration.HumanDuration(time.Since(t))
}
