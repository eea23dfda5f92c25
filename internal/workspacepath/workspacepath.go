// Package workspacepath reads the path of a workspace from its APIBinding. It is for people to read, and never grants anything.
package workspacepath

import (
	"cmp"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

const (
	// Annotation is where kcp writes a path. Only newer releases do so on an APIBinding.
	Annotation = "kcp.io/path"
	maxLength  = 1024
)

// Of prefers kcp's word to the tenant's. It is empty if the binding, which may be nil, has no valid path.
func Of(binding *kube.Object) string {
	if binding == nil {
		return ""
	}
	path := cmp.Or(binding.Annotations[Annotation], binding.Annotations[workload.AnnotationPath])
	if len(path) > maxLength || path == kube.AllClusters || !logicalcluster.NewPath(path).IsValid() {
		return ""
	}
	return path
}
