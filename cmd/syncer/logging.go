package main

import (
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
)

// maxVerbosity stays below 8, from which client-go logs the bodies of requests.
const maxVerbosity = 7

type logging struct {
	format string
	klog   flag.FlagSet
}

func (l *logging) addFlags(flags *pflag.FlagSet) {
	klog.InitFlags(&l.klog)
	l.klog.VisitAll(func(f *flag.Flag) {
		converted := pflag.PFlagFromGoFlag(f)
		converted.Hidden = f.Name != "v"
		flags.AddFlag(converted)
	})
	flags.Lookup("v").Usage = "Log verbosity: 2 adds each deletion, 4 each write and retry."
	flags.StringVar(&l.format, "logging-format", "text", "Log format: text or json.")
	// The stock syncer takes these too. They tune buffers that we do not have.
	flags.Duration("log-flush-frequency", 0, "")
	flags.Bool("log-json-split-stream", false, "")
	flags.String("log-json-info-buffer-size", "", "")
	for _, name := range []string{"log-flush-frequency", "log-json-split-stream", "log-json-info-buffer-size"} {
		flags.Lookup(name).Hidden = true
	}
}

func (l *logging) apply() error {
	verbosity, _ := strconv.Atoi(l.klog.Lookup("v").Value.String())
	verbosity = min(verbosity, maxVerbosity)
	if err := l.klog.Set("v", strconv.Itoa(verbosity)); err != nil {
		return err
	}
	switch strings.ToLower(l.format) {
	case "text":
	case "json":
		klog.SetSlogLogger(slog.New(slog.NewJSONHandler(os.Stderr,
			&slog.HandlerOptions{Level: slog.Level(-verbosity), ReplaceAttr: plainLevel})))
	default:
		return fmt.Errorf("--logging-format %q must be text or json", l.format)
	}
	return nil
}

// plainLevel gives every verbosity the level that log collectors know, in place of slog's "DEBUG+2".
func plainLevel(_ []string, attr slog.Attr) slog.Attr {
	if level, ok := attr.Value.Any().(slog.Level); ok && attr.Key == slog.LevelKey && level < slog.LevelInfo {
		return slog.String(slog.LevelKey, slog.LevelDebug.String())
	}
	return attr
}
