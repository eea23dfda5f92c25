// Package translate turns sources into copies and copies' status into
// sources'. Everything here is a pure function: there are no clients.
package translate

import (
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
)

// The cluster makes objects of these names in every namespace, so the
// workspace's own get a prefix. So does a name that already looks prefixed,
// which keeps the renaming one-to-one.
const (
	rootCA       = kube.RootCA
	rootCACopy   = "kcp-root-ca.crt"
	renamePrefix = "kcp-"
)

var (
	renamedConfigMap = regexp.MustCompile(`^(kcp-)+root-ca\.crt$`)
	renamedSecret    = regexp.MustCompile(`^(kcp-)*default-token-`)
)

// CopyName returns the downstream name of a source.
func CopyName(resource schema.GroupResource, name string) string {
	switch {
	case resource == kube.ConfigMaps && name == rootCA:
		return rootCACopy
	case resource == kube.ConfigMaps && renamedConfigMap.MatchString(name), resource == kube.Secrets && renamedSecret.MatchString(name):
		return renamePrefix + name
	}
	return name
}

// SourceName is the inverse of CopyName.
func SourceName(resource schema.GroupResource, name string) string {
	switch {
	case resource == kube.ConfigMaps && name == rootCACopy:
		return rootCA
	case resource == kube.ConfigMaps && renamedConfigMap.MatchString(name), resource == kube.Secrets && renamedSecret.MatchString(name):
		return strings.TrimPrefix(name, renamePrefix)
	}
	return name
}

// Custom reports whether a resource is outside the groups that Kubernetes ships.
func Custom(resource schema.GroupResource) bool {
	group, _ := strings.CutSuffix(resource.Group, ".k8s.io")
	return strings.Contains(group, ".") && group != "rbac.authorization" && group != "flowcontrol.apiserver"
}
