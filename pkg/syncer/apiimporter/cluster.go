package apiimporter

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
)

const (
	// discoveryTimeout is short because a pass waits for an aggregated API that hangs.
	discoveryTimeout = 5 * time.Second
	documentTimeout  = 30 * time.Second
)

// fetch reads one of a cluster's discovery or OpenAPI documents. It passes no gate: an aggregated
// API answers for itself, so its 401 or 429 says nothing of the others, and a pass asks only once.
func fetch[T any](ctx context.Context, cluster kube.Client, path string, timeout time.Duration) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	document, err := kube.ReadLarge[T](ctx, cluster, path)
	if err != nil {
		return nil, fmt.Errorf("get %s: %w", path, err)
	}
	return document, nil
}

// apiPath is where a GroupVersion is served, without the leading slash.
func apiPath(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "api/" + gv.Version
	}
	return "apis/" + gv.String()
}

// memo remembers the outcome of a request, failed or not, for one pass.
type memo[T any] struct {
	outcomes map[string]func() (*T, error)
}

func (m *memo[T]) get(key string, load func() (*T, error)) (*T, error) {
	if m.outcomes[key] == nil {
		if m.outcomes == nil {
			m.outcomes = map[string]func() (*T, error){}
		}
		m.outcomes[key] = sync.OnceValues(load)
	}
	return m.outcomes[key]()
}
