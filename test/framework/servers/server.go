package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/syncer/syncer/test/framework/process"
)

// GCVariable names the environment variable that sets the servers' GOGC. They
// spend much of their time collecting garbage, so a run with few of them can trade memory for speed.
const GCVariable = "SERVER_GOGC"

// FairnessVariable names the environment variable that, set to true, gives the cluster's API server priority and fairness.
const FairnessVariable = "SERVER_FAIRNESS"

// Server is one program that can be stopped and started again, on the same
// port and data. It is not safe for concurrent use.
type Server struct {
	config  process.Config
	ready   func(context.Context) error
	process *process.Process
}

// Start starts the server unless it runs, and waits until it is ready.
func (s *Server) Start(ctx context.Context) error {
	if err := s.launch(); err != nil {
		return err
	}
	return s.await(ctx)
}

// Stop kills the server. A graceful stop would wait for every open watch.
func (s *Server) Stop() { s.process.Kill() }

// Process returns the latest process.
func (s *Server) Process() *process.Process { return s.process }

// Ended says how a server ended that no longer runs. It is nil for one that runs, or belongs to another process.
func (s *Server) Ended() error {
	if s == nil || s.process == nil || s.process.Running() {
		return nil
	}
	log, _ := os.ReadFile(s.config.Log) // Tail reports a failure.
	return fmt.Errorf("it has ended (%w) %s, and %s closes with:\n%s", s.process.Wait(), crash.Find(log), s.config.Log, process.Tail(s.config.Log, 10))
}

// crash is the line with which a Go program starts its last words.
var crash = regexp.MustCompile(`(?m)^(fatal error|panic): .*`)

func (s *Server) launch() (err error) {
	if s == nil {
		return errors.New("this server belongs to another process")
	}
	if !s.process.Running() {
		config := s.config
		tuning := []string{"GOGC=" + cmp.Or(os.Getenv(GCVariable), "100"), "GOMEMLIMIT=" + os.Getenv("GOMEMLIMIT"), "GODEBUG=" + os.Getenv("GODEBUG")}
		config.Env = append(tuning, config.Env...)
		s.process, err = process.Start(config)
	}
	return err
}

func (s *Server) await(ctx context.Context) error {
	if s.ready == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return s.process.Await(ctx, s.ready)
}

// inTurn makes the second check only once the first passes.
func inTurn(first, second func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := first(ctx); err != nil {
			return err
		}
		return second(ctx)
	}
}

// startAll starts servers that need each other to become ready.
func startAll(ctx context.Context, all ...*Server) error {
	for _, s := range all {
		if err := s.launch(); err != nil {
			return err
		}
	}
	for _, s := range all {
		if err := s.await(ctx); err != nil {
			return err
		}
	}
	return nil
}
