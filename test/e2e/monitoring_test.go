//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/syncer/syncer/internal/metrics"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), servers.Path("bin", "tools", "promtool", "promtool"), args...)
	cmd.Stdin = strings.NewReader(stdin)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%s: %v\n%s", cmd, err, output)
	}
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	t.Parallel()
	promtool(t, "", "check", "rules", servers.Path("deploy", "chart", "monitoring", "alerts.yaml"))
	promtool(t, "", "test", "rules", servers.Path("deploy", "testdata", "alerts_test.yaml"))
}

func TestSyncerCanBeWatched(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		s := newScene(t, env, sceneOptions{syncer: framework.SyncerOptions{Flags: []string{"--logging-format=json"}}})
		s.runAndDelete(s.tenant)
		s.awaitQuiet()
		before, log := s.scrape(), s.syncer.Log()
		others := []*framework.Workspace{s.newTenant(), s.newTenant()}
		for _, tenant := range others {
			s.runAndDelete(tenant)
		}
		s.awaitQuiet()
		requireBoundedSeries(t, before, s.scrape())
		if lines := s.logLines(log); len(lines) > 0 {
			t.Errorf("ordinary work was logged:\n%s", strings.Join(lines, "\n"))
		}

		// Some metrics appear only once something has gone wrong.
		s.up("default").create(services, `{apiVersion: v1, kind: Service, metadata: {name: bad}, spec: {ports: [{port: 99999}]}}`)
		awaitSample(t, s.syncer, `kcp_syncer_objects{state="failed"}`, 1)
		s.syncer.Downstream.Refuse()
		s.up("default").create(configMaps, configMapYAML("parked", "blue"))
		framework.Eventually(t, "every metric appears", func() error { return lacksNoMetric(s.scrape()) })
		framework.Must(t, s.syncer.Downstream.Accept())
		promtool(t, s.scrape(), "check", "metrics")
		promtool(t, "", "test", "rules", writeDashboardTest(t, env.Dir, s.scrape()))

		if _, err := s.syncer.Get("/debug/pprof/heap"); err == nil || !strings.Contains(err.Error(), "404") {
			t.Errorf("without --profiling: %v", err)
		}
		s.syncer.Options.Flags = append(s.syncer.Options.Flags, "--profiling", "-v=6")
		s.syncer.Restart()
		s.syncer.AwaitReady()
		_, err := s.syncer.Get("/debug/pprof/heap")
		framework.Must(t, err)
		s.syncer.Stop()
		s.syncer.Options.Flags = append(s.syncer.Options.Flags, "--workers=0")
		s.syncer.Start()
		framework.Eventually(t, "a mistake in the flags is logged", func() error {
			if s.syncer.Running() || !strings.Contains(s.syncer.Log(), "--workers must be") {
				return errors.New("it is not")
			}
			return nil
		})
		for _, line := range s.logLines("") {
			var entry struct{ Time, Level, Msg string }
			if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.Time == "" || entry.Level == "" || entry.Msg == "" {
				t.Errorf("not a JSON log entry: %s", line)
			}
		}
	}, framework.EarlyStart)
}

func (s *scene) runAndDelete(tenant *framework.Workspace) {
	up := place{s.t, tenant.Client, "default"}
	up.create(deployments, deploymentYAML("web", 1))
	up.await(deployments, "web", "{.status.availableReplicas}", "1")
	up.delete(deployments, "web")
	up.awaitGone(deployments, "web")
}

func (s *scene) scrape() string {
	s.t.Helper()
	text, err := s.syncer.Get("/metrics")
	framework.Must(s.t, err)
	return text
}

// seriesOf returns the name and labels of each sample in a scrape.
func seriesOf(scrape string) (series []string) {
	for line := range strings.Lines(scrape) {
		if !strings.HasPrefix(line, "#") {
			series = append(series, line[:strings.LastIndex(line, " ")])
		}
	}
	return series
}

// chanceLabels have values from a fixed set, of which a run may meet any first at any time.
var chanceLabels = []string{"code", "method", "class", "event", "cause", "queue"}

// requireBoundedSeries fails if more workspaces brought a label value that could be a name.
func requireBoundedSeries(t *testing.T, before, after string) {
	for _, series := range seriesOf(after) {
		_, labels, _ := strings.Cut(strings.TrimSuffix(series, "}"), "{")
		for label := range strings.SplitSeq(labels, ",") {
			name, value, _ := strings.Cut(label, "=")
			if !strings.Contains(before, label) && (!slices.Contains(chanceLabels, name) || !wordOrCode.MatchString(value)) {
				t.Errorf("more workspaces brought the series %s", series)
			}
		}
	}
}

// wordOrCode matches no workspace's name or path, and no namespace in the cluster.
var wordOrCode = regexp.MustCompile(`^"([A-Za-z_ ]+|\d{1,3})"$`)

func lacksNoMetric(scrape string) error {
	for _, metric := range metrics.Catalog() {
		if !strings.Contains(scrape, fmt.Sprintf("# TYPE %s %s\n", metric.Name, metric.Type)) {
			return fmt.Errorf("there is no %s %s", metric.Type, metric.Name)
		}
	}
	return nil
}

// writeDashboardTest writes a test for promtool, in which each of the dashboard's queries must find something in a real scrape.
func writeDashboardTest(t *testing.T, dir, scrape string) string {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	data, err := os.ReadFile(servers.Path("deploy", "chart", "monitoring", "dashboard.json"))
	framework.Must(t, errors.Join(err, json.Unmarshal(data, &dashboard)))
	var test strings.Builder
	test.WriteString("tests:\n- interval: 1m\n  input_series:\n")
	for _, series := range seriesOf(scrape) {
		fmt.Fprintf(&test, "  - {series: %q, values: 0+1x5}\n", series)
	}
	test.WriteString("  promql_expr_test:\n")
	variables := strings.NewReplacer("$job", ".*", "$namespace", ".*", "$__rate_interval", "4m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			fmt.Fprintf(&test, "  - {expr: %q, eval_time: 5m, exp_samples: [{labels: '{}', value: 1}]}\n", "group("+variables.Replace(target.Expr)+")")
		}
	}
	file := filepath.Join(dir, "dashboard_test.yaml")
	framework.Must(t, os.WriteFile(file, []byte(test.String()), 0o600))
	return file
}
