package apiimporter

import (
	"context"
	"fmt"
	"net/url"
	"sync"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

const (
	// discoveryTimeout is short because a pass waits for an aggregated API that hangs.
	discoveryTimeout = 5 * time.Second
	documentTimeout  = 30 * time.Second
)

// clusterAPI reads a cluster's discovery and OpenAPI documents.
type clusterAPI struct{ client rest.Interface }

func newClusterAPI(config *rest.Config) (*clusterAPI, error) {
	config = dynamic.ConfigFor(config)
	config.AcceptContentTypes = "application/json"
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, err
	}
	return &clusterAPI{client: client}, nil
}

// fetch decodes the JSON at a server-relative URL.
func fetch[T any](ctx context.Context, cluster *clusterAPI, relativeURL string, timeout time.Duration) (*T, error) {
	location, err := url.Parse(relativeURL)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request := cluster.client.Get().AbsPath(location.Path).MaxRetries(0)
	if hash := location.Query().Get("hash"); hash != "" {
		request.Param("hash", hash)
	}
	body, err := request.Stream(ctx)
	if err != nil {
		return nil, fmt.Errorf("get %s: %w", location.Path, err)
	}
	defer body.Close()
	// A document is megabytes, most of them paths that are skipped without being held.
	result := new(T)
	if err := jsonv2.UnmarshalRead(body, result, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)); err != nil {
		return nil, fmt.Errorf("decode %s: %w", location.Path, err)
	}
	return result, nil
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
