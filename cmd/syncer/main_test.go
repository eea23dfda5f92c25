package main

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func TestEveryMistakeIsReportedAtOnce(t *testing.T) {
	t.Setenv("NAMESPACE", "")
	command := newCommand()
	command.SetArgs([]string{"--no-such-flag", "value", "--qps=fast", "--workers", "0", "--from-cluster=root:org", "--feature-gates=Tunnel", "stray"})
	err := command.Execute()
	for _, want := range []string{
		"--no-such-flag", `"fast"`, "--workers", "not a path", "NAME=true", `"stray"`, "--from-kubeconfig", "--sync-target-name", "--sync-target-uid", "NAMESPACE",
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error does not mention %s: %v", want, err)
		}
	}
}

func TestEveryStockFlagIsTaken(t *testing.T) {
	t.Setenv("NAMESPACE", "kcp-syncer-west")
	o, flags := newOptions(), pflag.NewFlagSet("syncer", pflag.ContinueOnError)
	o.addFlags(flags)
	if err := parseAll(flags, strings.Fields(`--from-kubeconfig=/kcp/kubeconfig --from-context kcp --from-cluster=1qfugs714hb9wy2s
		--sync-target-name=west --sync-target-uid=8f597d08 --to-kubeconfig=cluster --to-context=west -r services --resources=deployments.apps
		--qps=20 --burst=30 --api-import-poll-interval=2m --downstream-namespace-clean-delay=30s --dns-image=image
		--feature-gates=KCPSyncerTunnel=false -v 0 --vmodule= --logging-format=text --log-flush-frequency=5s --logtostderr --skip_headers=false`)); err != nil {
		t.Fatal(err)
	}
	config, err := o.complete()
	if err != nil || config.Validate() != nil {
		t.Fatal(err, config.Validate())
	}
	if len(config.Resources) != 2 || config.QPS != 20 || config.ImportPollInterval != 2*time.Minute || config.Upstream.Context != "kcp" {
		t.Errorf("the configuration is %+v", config)
	}
}

func TestStandbyTakesOverBeforeTheTargetIsNotReady(t *testing.T) {
	if c := newOptions().config; c.HeartbeatInterval+c.LeaseDuration > 55*time.Second {
		t.Errorf("a killed leader is silent for %s and then %s", c.HeartbeatInterval, c.LeaseDuration)
	}
}

func TestJSONLogsHaveOnlyTheUsualLevels(t *testing.T) {
	for level, want := range map[slog.Level]string{-7: "DEBUG", -2: "DEBUG", slog.LevelInfo: "INFO", slog.LevelError: "ERROR"} {
		if got := plainLevel(nil, slog.Any(slog.LevelKey, level)).Value.String(); got != want {
			t.Errorf("level %d is %s, want %s", level, got, want)
		}
	}
}
