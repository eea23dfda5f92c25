// Package process runs child programs that never outlive their parent, and
// finds them loopback ports.
package process

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/syncer/syncer/test/framework/internal/timing"
)

// Config describes a program to run.
type Config struct {
	Path string
	Args []string
	// Env is the program's whole environment.
	Env []string
	// Log is the file to which its output is appended.
	Log string
}

// Process is a started program.
type Process struct {
	config Config
	cmd    *exec.Cmd
	done   chan struct{}
	err    error
}

// Start starts the program.
func Start(config Config) (*Process, error) {
	if _, err := os.Stat(config.Path); err != nil {
		return nil, fmt.Errorf("%w; run `make build tools`", err)
	}
	log, err := os.OpenFile(config.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(config.Path, config.Args...)
	cmd.Dir = filepath.Dir(config.Log)
	cmd.Env = append([]string{}, config.Env...) // Never nil, which would inherit ours.
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = dieWithParent()

	p := &Process{config: config, cmd: cmd, done: make(chan struct{})}
	started := make(chan error)
	go p.run(started)
	if err := <-started; err != nil {
		return nil, fmt.Errorf("starting %s: %w", config.Path, err)
	}
	return p, nil
}

func (p *Process) run(started chan<- error) {
	// The kernel signals the child when the thread that forked it ends, so
	// that thread is kept for as long as the child lives.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(p.done)
	err := p.cmd.Start()
	started <- err
	if err == nil {
		p.err = p.cmd.Wait()
		timing.Process(p.config.Path, p.cmd.ProcessState)
	}
}

// PID returns the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the program has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for the program to end, and returns nil if its status was zero.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Running reports whether the program is still there. A nil Process is not.
func (p *Process) Running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Signal sends a signal.
func (p *Process) Signal(signal syscall.Signal) error { return p.cmd.Process.Signal(signal) }

// Kill ends the program at once, if it runs, and waits for that.
func (p *Process) Kill() {
	if p.Running() {
		_ = p.cmd.Process.Kill() // It fails only if the program just ended.
		<-p.done
	}
}

// Terminate sends SIGTERM and returns how the program ended. After the grace
// period it is killed.
func (p *Process) Terminate(grace time.Duration) error {
	_ = p.Signal(syscall.SIGTERM) // If it has ended already, its status says how.
	select {
	case <-p.done:
		return p.err
	case <-time.After(grace):
		p.Kill()
		return fmt.Errorf("%s still ran %s after SIGTERM", filepath.Base(p.config.Path), grace)
	}
}

// Await polls until ready returns nil. It gives up when the program ends.
func (p *Process) Await(ctx context.Context, ready func(context.Context) error) error {
	name := filepath.Base(p.config.Path)
	for {
		err := ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-p.done:
			return fmt.Errorf("%s ended (%s); %s closes with:\n%s", name, p.cmd.ProcessState, p.config.Log, Tail(p.config.Log, 10))
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready (see %s): %w", name, p.config.Log, err)
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// Tail returns the last lines of a log file.
func Tail(file string, n int) string {
	data, err := os.ReadFile(file)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
