// Command demo runs a sample app through kcp and the syncer, on loopback.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/syncer/syncer/test/framework/servers"
)

type options struct {
	once       bool
	kubeconfig string
	generation servers.Generation
	image      string
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func parseOptions() (options, error) {
	var o options
	flag.BoolVar(&o.once, "once", false, "exit after checking that the app runs")
	flag.StringVar(&o.kubeconfig, "kubeconfig", "", "use this cluster, as an admin, in place of a simulated one")
	flag.StringVar(&o.image, "syncer-image", "kcp-syncer:demo", "the image for the DNS resolver that the syncer starts in the cluster")
	kcp := flag.String("kcp", string(servers.Current), "which kcp to run: current or v0.11")
	flag.Parse()
	switch strings.TrimPrefix(strings.ToLower(*kcp), "v") {
	case "current":
		o.generation = servers.Current
	case "0.11", "0.11.0":
		o.generation = servers.V011
	default:
		return o, fmt.Errorf("--kcp: %q is neither current nor v0.11; KCP_BIN=FILE runs another release", *kcp)
	}
	if flag.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q; see --help", flag.Arg(0))
	}
	return o, nil
}

func run() error {
	o, err := parseOptions()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	dir, err := servers.NewRunDir("demo")
	if err != nil {
		return err
	}
	d := &demo{options: o, dir: dir}
	defer d.stop()
	if err := d.start(ctx); err != nil {
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		return fmt.Errorf("%w\nLogs are in %s", err, dir)
	}
	if o.once {
		return nil
	}
	d.suggest()
	return d.followDeployment(ctx)
}
