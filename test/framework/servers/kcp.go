package servers

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/syncer/syncer/test/framework/process"
)

// Generation is one of the two sorts of kcp that the syncer serves.
type Generation string

const (
	// V011 is kcp v0.11, which has a syncer virtual workspace and places workloads itself.
	V011 Generation = "v0.11"
	// Current is the pinned recent kcp, or the program that KCP_BIN names.
	Current Generation = "current"
)

func (g Generation) program() string {
	if g == V011 {
		return StockTool("kcp")
	}
	return currentTool("kcp")
}

// FromRoot resolves a name given to make, which runs at the top of the repository.
func FromRoot(file string) string {
	if filepath.IsAbs(file) {
		return file
	}
	return Path(file)
}

// KCP is a running kcp.
type KCP struct {
	Generation Generation `json:"generation"`
	// Admin has no /clusters path in its URL; see Workspace.
	Admin Access `json:"admin"`
	// UserToken authenticates as UserName.
	UserToken string `json:"userToken"`
	// Shards starts with the root shard.
	Shards []*Shard `json:"shards"`

	dir string
	// support holds the cache server and front proxy of a sharded kcp.
	support []*Server
}

// Shard is one kcp process.
type Shard struct {
	*Server `json:"-"`
	Name    string `json:"name"`
	URL     string `json:"url"`
	// CA is not the front proxy's.
	CA string `json:"ca"`

	data string
}

// KCPConfig describes a kcp of one shard.
type KCPConfig struct {
	Generation Generation
	// Dir gets the data and the log.
	Dir string
	// Program replaces the generation's own, and Host the loopback address.
	Program, Host string
	Flags         []string
}

// StartKCP starts a kcp of one shard on loopback.
func StartKCP(ctx context.Context, generation Generation, dir string, flags ...string) (*KCP, error) {
	return StartKCPWith(ctx, KCPConfig{Generation: generation, Dir: dir, Flags: flags})
}

// StartKCPWith starts a kcp of one shard.
func StartKCPWith(ctx context.Context, config KCPConfig) (*KCP, error) {
	creds, err := newCredentials(config.Dir, "system:kcp:admin", cmp.Or(config.Host, loopback))
	if err != nil {
		return nil, err
	}
	ports, err := process.FreePorts(3)
	if err != nil {
		return nil, err
	}
	shard := newShard("root", cmp.Or(config.Program, config.Generation.program()), creds, ports)
	shard.config.Args = slices.Concat(shard.config.Args, []string{"--shard-external-url=" + shard.URL}, config.Flags)
	if config.Generation == V011 {
		// The external hostname ends up in URLs, so it needs the port too.
		shard.config.Args = append(shard.config.Args, "--external-hostname="+creds.host+":"+ports[0], "--feature-gates=KCPSyncerTunnel=true")
	} else {
		shard.ready = inTurn(shard.ready, creds.buildOpenAPI(ports[0]))
	}
	k := &KCP{Generation: config.Generation, Admin: creds.admin(ports[0]), UserToken: creds.userToken, Shards: []*Shard{shard}, dir: config.Dir}
	if err := k.Start(ctx); err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

// newShard takes three ports: the shard's own, and two for its etcd.
func newShard(name, program string, creds *credentials, ports []string) *Shard {
	s := &Shard{Name: name, URL: creds.url(ports[0]), CA: string(creds.authority.PEM), data: creds.file(name + "-data")}
	args := []string{
		"start", "--root-directory=" + s.data, "--shard-name=" + name, "--shard-base-url=" + s.URL,
		"--shard-virtual-workspace-url=" + s.URL,
		"--embedded-etcd-client-port=" + ports[1], "--embedded-etcd-peer-port=" + ports[2],
		"--embedded-etcd-wal-size-bytes=5000000", "--v=0",
	}
	s.Server = &Server{
		config: process.Config{
			Path: program,
			Args: slices.Concat(args, creds.servingFlags(ports[0]), creds.authenticationFlags(), creds.tokenControllerFlags()),
			Env:  []string{"UNSAFE_E2E_HACK_DISABLE_ETCD_FSYNC=true"},
			Log:  creds.file(name + ".log"),
		},
		ready: creds.admin(ports[0]).answers("/readyz"),
	}
	return s
}

// Start starts every stopped shard and waits until kcp serves.
func (k *KCP) Start(ctx context.Context) error {
	for _, shard := range k.Shards {
		if err := shard.Start(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Stop stops every shard, and keeps the data.
func (k *KCP) Stop() {
	for _, shard := range k.Shards {
		shard.Stop()
	}
}

// Close stops kcp for good, and leaves only its logs and certificates.
func (k *KCP) Close() {
	k.Stop()
	for _, s := range k.support {
		s.Stop()
	}
	removeData(k.dir)
}

// Upgrade restarts kcp on the same data, as the program of its generation.
func (k *KCP) Upgrade(ctx context.Context) error {
	k.Stop()
	for _, shard := range k.Shards {
		shard.config.Path = k.Generation.program()
	}
	return k.Start(ctx)
}

// Snapshot copies kcp's data to a backup of that name. kcp is down meanwhile.
func (k *KCP) Snapshot(ctx context.Context, name string) error {
	k.Stop()
	for _, shard := range k.Shards {
		if err := replaceDir(shard.backup(name), shard.data); err != nil {
			return err
		}
	}
	return k.Start(ctx)
}

// Restore restarts kcp on the data of an earlier Snapshot.
func (k *KCP) Restore(ctx context.Context, name string) error {
	k.Stop()
	for _, shard := range k.Shards {
		if err := replaceDir(shard.data, shard.backup(name)); err != nil {
			return err
		}
	}
	return k.Start(ctx)
}

func (s *Shard) backup(name string) string { return s.data + "-backup-" + name }

func replaceDir(to, from string) error {
	if _, err := os.Stat(from); err != nil {
		return fmt.Errorf("nothing to copy: %w", err)
	}
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	return os.CopyFS(to, os.DirFS(from))
}

// removeData frees the disk space of databases. A failure costs only that space.
func removeData(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
}
