package deploy

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/internal/metrics"
)

// test/e2e/monitoring_test.go has promtool parse and evaluate the queries that are read here.

type alert struct {
	Alert, Expr string
	Annotations map[string]string
}

func read(t *testing.T, file string) string {
	t.Helper()
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func decode[T any](t *testing.T, file string) (value T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(read(t, file)), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func alerts(t *testing.T) []alert {
	return decode[struct{ Groups []struct{ Rules []alert } }](t, "chart/monitoring/alerts.yaml").Groups[0].Rules
}

// dashboardQueries returns each query with the labels of its legend after it.
func dashboardQueries(t *testing.T) (queries []string) {
	dashboard := decode[struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}](t, "chart/monitoring/dashboard.json")
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, variable.Query)
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr+strings.Join(regexp.MustCompile(`\{\{.*?\}\}`).FindAllString(target.LegendFormat, -1), ""))
		}
	}
	return queries
}

// notNames matches PromQL's strings, ranges, functions and keywords, which leaves metrics and labels.
var notNames = regexp.MustCompile(`"[^"]*"|\[[^\]]*\]|\w+( by)? ?\(|\b(and|or|unless)\b`)

// unknownNames returns what is neither a metric, nor a label of a metric in the query, nor a label that Prometheus adds.
func unknownNames(query string) []string {
	names := regexp.MustCompile(`\b[A-Za-z_]\w*`).FindAllString(notNames.ReplaceAllString(query, " "), -1)
	known := []string{"cluster", "namespace", "job", "app", "instance", "process_cpu_seconds_total", "process_resident_memory_bytes"}
	for _, metric := range metrics.Catalog() {
		name, labels := metric.Name, metric.Labels
		if metric.Type == "histogram" {
			name, labels = name+"_bucket", slices.Concat(labels, []string{"le"})
		}
		if slices.Contains(names, name) {
			known = slices.Concat(known, []string{name}, labels)
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(known, name) })
}

func TestQueriesNameOnlyWhatExists(t *testing.T) {
	queries := dashboardQueries(t)
	for _, metric := range metrics.Catalog() {
		// The heartbeat's age stands for its time.
		if !strings.Contains(strings.Join(queries, " "), metric.Name) && metric.Name != "kcp_syncer_last_heartbeat_timestamp_seconds" {
			t.Errorf("the dashboard does not show %s", metric.Name)
		}
	}
	for _, alert := range alerts(t) {
		queries = append(queries, alert.Expr)
	}
	for _, query := range queries {
		if unknown := unknownNames(query); len(unknown) > 0 {
			t.Errorf("%s names %q", query, unknown)
		}
	}
	if got := unknownNames(`sum by (side) (kcp_syncer_queue_depth{qeue="spec"}) or kcp_syncer_depth`); !slices.Equal(got, []string{"side", "qeue", "kcp_syncer_depth"}) {
		t.Errorf("in a query with three mistakes the check finds %q", got)
	}
}

func TestEveryAlertHasATestAndARunbook(t *testing.T) {
	tests, runbook := read(t, "testdata/alerts_test.yaml"), read(t, "../docs/monitoring.md")
	for _, alert := range alerts(t) {
		if !strings.Contains(tests, `labels: 'ALERTS{alertname="`+alert.Alert+`"`) {
			t.Errorf("no test makes %s fire", alert.Alert)
		}
		if !strings.Contains(runbook, "### "+alert.Alert) || !strings.HasSuffix(alert.Annotations["runbook_url"], "docs/monitoring.md#"+strings.ToLower(alert.Alert)) {
			t.Errorf("%s does not lead to its entry in docs/monitoring.md", alert.Alert)
		}
	}
}
