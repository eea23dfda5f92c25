package servers

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
)

// Set is one kcp of each generation and one cluster, each started when first
// asked for. It is safe for concurrent use.
type Set struct {
	kcp     map[Generation]func() (*KCP, error)
	cluster func() (*Cluster, error)

	mu      sync.Mutex
	closers []func()
	// renew prepares another kcp. It is nil for servers that belong to another process.
	renew func(Generation) *sharedKCP
	// lending holds the kcp that the next test of each generation gets.
	lending map[Generation]*sharedKCP
}

// state is what another process needs to use a Set.
type state struct {
	KCP     map[Generation]*KCP `json:"kcp"`
	Cluster *Cluster            `json:"cluster"`
}

// NewSet returns a Set that keeps its data and logs in dir. The context bounds starting.
func NewSet(ctx context.Context, dir string) *Set {
	s := &Set{kcp: map[Generation]func() (*KCP, error){}}
	for _, generation := range []Generation{V011, Current} {
		s.kcp[generation] = lazily(s, func() (*KCP, error) {
			return StartDefaultKCP(ctx, generation, filepath.Join(dir, "kcp-"+string(generation)))
		})
	}
	s.lending = map[Generation]*sharedKCP{}
	started := 0
	s.renew = func(generation Generation) *sharedKCP {
		started++
		dir := filepath.Join(dir, fmt.Sprintf("kcp-%s-%d", generation, started))
		return &sharedKCP{kcp: lazily(s, func() (*KCP, error) { return StartDefaultKCP(ctx, generation, dir) })}
	}
	s.cluster = lazily(s, func() (*Cluster, error) { return StartCluster(ctx, filepath.Join(dir, "cluster")) })
	return s
}

func lazily[T interface{ Close() }](s *Set, start func() (T, error)) func() (T, error) {
	return sync.OnceValues(func() (T, error) {
		server, err := start()
		if err == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.closers = append(s.closers, server.Close)
		}
		return server, err
	})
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
	s := &Set{kcp: map[Generation]func() (*KCP, error){}, cluster: func() (*Cluster, error) { return saved.Cluster, nil }}
	for generation, k := range saved.KCP {
		s.kcp[generation] = func() (*KCP, error) { return k, nil }
	}
	return s, nil
}

// KCP returns the kcp of a generation.
func (s *Set) KCP(generation Generation) (*KCP, error) { return s.kcp[generation]() }

// Cluster returns the cluster.
func (s *Set) Cluster() (*Cluster, error) { return s.cluster() }

// Save starts every server and writes the file that Attach reads.
func (s *Set) Save(file string) (err error) {
	saved := state{KCP: map[Generation]*KCP{}}
	if saved.Cluster, err = s.Cluster(); err != nil {
		return err
	}
	for generation, start := range s.kcp {
		if saved.KCP[generation], err = start(); err != nil {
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
