package servers

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
)

// Set is a kcp of each generation and a cluster, each started when first
// asked for. It is safe for concurrent use.
type Set struct {
	// Lean has each kcp v0.11 start with TrimCompute. Set it before any server is asked for.
	Lean bool

	kcp     map[Generation]*lender[*KCP]
	cluster *lender[*Cluster]

	mu      sync.Mutex
	closers []func()
}

// state is what another process needs to use a Set.
type state struct {
	KCP     map[Generation]*KCP `json:"kcp"`
	Cluster *Cluster            `json:"cluster"`
}

// NewSet returns a Set that keeps its data and logs in dir. The context bounds starting.
func NewSet(ctx context.Context, dir string) *Set {
	s := &Set{kcp: map[Generation]*lender[*KCP]{}}
	for _, generation := range []Generation{V011, Current} {
		s.kcp[generation] = renewed(s, testsPerKCP, filepath.Join(dir, "kcp-"+string(generation)), func(dir string) (*KCP, error) {
			k, err := StartDefaultKCP(ctx, generation, dir)
			if err == nil && s.Lean && generation == V011 {
				if err = k.TrimCompute(ctx); err != nil {
					k.Close()
				}
			}
			return k, err
		})
	}
	s.cluster = renewed(s, testsPerCluster, filepath.Join(dir, "cluster"), func(dir string) (*Cluster, error) { return StartCluster(ctx, dir) })
	return s
}

// renewed returns a lender whose servers end with the Set, and have dir with their number.
func renewed[T closer](s *Set, tests int, dir string, start func(dir string) (T, error)) *lender[T] {
	started := 0
	return &lender[T]{tests: tests, renew: func() func() (T, error) {
		started++
		dir := fmt.Sprintf("%s-%d", dir, started)
		return sync.OnceValues(func() (T, error) {
			server, err := start(dir)
			if err == nil {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.closers = append(s.closers, server.Close)
			}
			return server, err
		})
	}}
}

// Attach returns the Set that another process saved to a file. Closing it stops nothing.
func Attach(file string) (*Set, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("%w; run `make servers`, or unset TEST_SERVERS", err)
	}
	var saved state
	if err := json.Unmarshal(data, &saved); err != nil {
		return nil, fmt.Errorf("%s is not a file that `make servers` wrote: %w", file, err)
	}
	if saved.Cluster == nil || saved.KCP[V011] == nil || saved.KCP[Current] == nil {
		return nil, fmt.Errorf("%s lacks a server; run `make servers` again", file)
	}
	if err := saved.Cluster.Admin.answers("/version")(context.Background()); err != nil {
		return nil, fmt.Errorf("the servers of %s are gone; run `make servers` again: %w", file, err)
	}
	s := &Set{kcp: map[Generation]*lender[*KCP]{}, cluster: forGood(saved.Cluster)}
	for generation, k := range saved.KCP {
		s.kcp[generation] = forGood(k)
	}
	return s, nil
}

// KCP returns the kcp of a generation.
func (s *Set) KCP(generation Generation) (*KCP, error) { return s.kcp[generation].lend(0).server() }

// Cluster returns the cluster.
func (s *Set) Cluster() (*Cluster, error) { return s.cluster.lend(0).server() }

// BorrowKCP returns a kcp that a test shares with others until it gives it back.
func (s *Set) BorrowKCP(generation Generation) (k *KCP, giveBack func(), err error) {
	return s.kcp[generation].borrow()
}

// BorrowCluster is BorrowKCP for a cluster.
func (s *Set) BorrowCluster() (c *Cluster, giveBack func(), err error) { return s.cluster.borrow() }

// Save starts every server and writes the file that Attach reads.
func (s *Set) Save(file string) (err error) {
	saved := state{KCP: map[Generation]*KCP{}}
	if saved.Cluster, err = s.Cluster(); err != nil {
		return err
	}
	for generation := range s.kcp {
		if saved.KCP[generation], err = s.KCP(generation); err != nil {
			return err
		}
	}
	data, err := json.MarshalIndent(saved, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(file, data, 0o600)
}

// Close stops the servers that this Set started.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, closeServer := range s.closers {
		closeServer()
	}
	s.closers = nil
}
