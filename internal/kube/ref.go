package kube

import (
	"net/url"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// AllClusters stands for every logical cluster in a list or a watch.
const AllClusters = "*"

// Ref addresses a collection, an object or a subresource.
type Ref struct {
	// Cluster is empty on a server without logical clusters.
	Cluster     string
	Resource    schema.GroupVersionResource
	Namespace   string
	Name        string
	Subresource string
}

// Path returns the escaped path.
func (r Ref) Path() string {
	p := GroupVersionPath(r.Cluster, r.Resource.GroupVersion())
	if r.Namespace != "" {
		p += "/namespaces/" + url.PathEscape(r.Namespace)
	}
	for _, part := range []string{r.Resource.Resource, r.Name, r.Subresource} {
		if part != "" {
			p += "/" + url.PathEscape(part)
		}
	}
	return p
}

// GroupVersionPath returns the discovery path of a version or, when the
// version is empty, of a group.
func GroupVersionPath(cluster string, gv schema.GroupVersion) string {
	p := "/api"
	if gv.Group != "" {
		p = "/apis/" + url.PathEscape(gv.Group)
	}
	if gv.Version != "" {
		p += "/" + url.PathEscape(gv.Version)
	}
	switch cluster {
	case "":
		return p
	case AllClusters:
		return "/clusters/*" + p
	}
	return "/clusters/" + url.PathEscape(cluster) + p
}
