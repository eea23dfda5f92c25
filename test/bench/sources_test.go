//go:build bench

package bench

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
)

const (
	tenantNamespace = "default"
	perWorkspace    = 100
	// Requests are told apart by these prefixes of their objects' names.
	workPrefix, probePrefix = "work-", "probe-"
)

var (
	kinds = []schema.GroupResource{kube.ConfigMaps, kube.Secrets, kube.Services, kube.Deployments}
	// mixed has the kinds in their shares of a backlog.
	mixed = []schema.GroupResource{kube.ConfigMaps, kube.Deployments, kube.Secrets, kube.Services, kube.ConfigMaps}
)

// source is a tenant's object. Its name is unique in its world.
type source struct {
	resource      schema.GroupResource
	cluster, name string
	replicas      int
}

// spread deals count sources out to the workspaces, of these kinds in turn.
func spread(prefix string, count int, clusters []string, resources ...schema.GroupResource) []source {
	sources := make([]source, count)
	for i := range sources {
		sources[i] = source{resource: resources[i/len(clusters)%len(resources)], cluster: clusters[i%len(clusters)], name: fmt.Sprint(prefix, i)}
	}
	return sources
}

func (s source) ref() kube.Ref {
	return kube.Ref{Cluster: s.cluster, Resource: s.resource.WithVersion("v1"), Namespace: tenantNamespace, Name: s.name}
}

// hasStatus reports whether the cluster gives the copy a status of its own accord.
func (s source) hasStatus() bool { return s.resource == kube.Deployments }

// isFinal reports whether JSON holds the last status that the cluster gives a new Deployment.
func isFinal(data []byte) bool { return bytes.Contains(data, []byte("NewReplicaSetAvailable")) }

var kibibyte = strings.Repeat("abcd", 256)

// manifest keeps the cluster's own work small, or it would hide the contenders':
// Deployments have no replicas unless asked, and Services select nothing.
func (s source) manifest() json.RawMessage {
	metadata := fmt.Sprintf(`"metadata":{"name":%q,"labels":{"app":%[1]q}}`, s.name)
	switch s.resource {
	case kube.ConfigMaps:
		return fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap",%s,"data":{"settings":%q}}`, metadata, kibibyte)
	case kube.Secrets:
		return fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Secret",%s,"data":{"key":%q}}`, metadata, kibibyte)
	case kube.Services:
		exposure := `"type":"ClusterIP"`
		if strings.HasPrefix(s.name, probePrefix) {
			exposure = `"type":"LoadBalancer","allocateLoadBalancerNodePorts":false` // Only these take a status.
		}
		return fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Service",%s,"spec":{%s,"ports":[{"name":"http","port":80,"protocol":"TCP"}]}}`, metadata, exposure)
	}
	return fmt.Appendf(nil, `{"apiVersion":"apps/v1","kind":"Deployment",%s,"spec":{"replicas":%d,"selector":{"matchLabels":{"app":%q}},
		"template":{"metadata":{"labels":{"app":%[3]q}},"spec":{"containers":[{"name":"app","image":"example.com/app:1",
		"env":[{"name":"COLOUR","value":"blue"}],"ports":[{"containerPort":8080,"protocol":"TCP"}],
		"resources":{"requests":{"cpu":"100m","memory":"64Mi"}}}]}}}}`, metadata, s.replicas, s.name)
}
