package dns

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/syncer/syncer/internal/collection"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// The port on which a query reaches the shared resolver says whose it is. Unlike the sender's address,
// that is known before a pod starts, and survives masquerading. Each workspace has an even port
// for DNS and the next for its API. They end below those that Linux picks for outgoing connections.
const (
	firstPort     = 10000
	maxWorkspaces = 11000
)

// portOf returns the port that an object records for that shared resolver, or 0.
func portOf(object *kube.Object, shared string) int32 {
	port, _ := strconv.Atoi(strings.TrimSpace(object.Annotations[annotationPort]))
	if object.Labels[labelResolver] != shared || port < firstPort || port >= firstPort+2*maxWorkspaces || port%2 != 0 {
		return 0
	}
	return int32(port)
}

// portBook says which workspace has which port, by the name of its objects.
type portBook struct {
	load   sync.Once
	loaded atomic.Bool

	mu     sync.Mutex
	ports  map[string]int32
	taken  map[int32]bool
	latest int32
}

// fill gives a port that two workspaces record to the first.
func (b *portBook) fill(objects []*kube.Object, shared string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ports, b.taken, b.latest = map[string]int32{}, map[int32]bool{}, firstPort-2
	for _, object := range objects {
		name, port := strings.TrimSuffix(object.Name, portPolicySuffix), portOf(object, shared)
		if port != 0 && !b.taken[port] && b.ports[name] == 0 {
			b.ports[name], b.taken[port], b.latest = port, true, max(b.latest, port)
		}
	}
	b.loaded.Store(true)
}

func (b *portBook) of(name string) int32 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ports[name]
}

// assign goes round the ports, so that a released one rests for as long as possible.
func (b *portBook) assign(name string) (isNew bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ports[name] != 0 {
		return false, nil
	}
	if len(b.taken) >= maxWorkspaces {
		return false, fmt.Errorf("the shared resolver has ports for %d workspaces, and all are in use: add a target", maxWorkspaces)
	}
	for {
		if b.latest = firstPort + (b.latest+2-firstPort)%(2*maxWorkspaces); !b.taken[b.latest] {
			b.ports[name], b.taken[b.latest] = b.latest, true
			return true, nil
		}
	}
}

func (b *portBook) release(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.taken, b.ports[name])
	delete(b.ports, name)
}

// portsErr says why it is not known yet which ports are in use.
func (p *Provisioner) portsErr() error {
	if p.ports.loaded.Load() {
		return nil
	}
	if err := cmp.Or(untilListed(p.configMaps), untilListed(p.policies)); err != nil {
		return err
	}
	p.ports.load.Do(func() { p.ports.fill(slices.Concat(p.configMaps.cache.List(), p.policies.cache.List()), p.shared) })
	return nil
}

// untilListed has its caller come back while a cache is loading.
func untilListed(part part) error {
	err := part.watchErr()
	if errors.Is(err, collection.ErrNotListed) {
		return retry.Later(time.Second / 5)
	}
	return err
}

// ensurePort does nothing where each workspace has its own pod.
func (p *Provisioner) ensurePort(name string, w *workspace) error {
	if !p.config.Shared {
		return nil
	}
	if err := p.portsErr(); err != nil {
		return err
	}
	isNew, err := p.ports.assign(name)
	if isNew {
		p.resolversChanged(w)
	}
	return err
}
