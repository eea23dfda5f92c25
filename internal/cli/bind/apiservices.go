package bind

import (
	"context"
	_ "embed"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/kube"
)

//go:embed apiservices.yaml
var emptyAPIServices []byte

// addAPIServices gives the workspace an API that kcp lacks, and without which CA injectors such as cert-manager's do not start.
func addAPIServices(ctx context.Context, w *kcp.Workspace) {
	var crd apiextensionsv1.CustomResourceDefinition
	err := yaml.Unmarshal(emptyAPIServices, &crd)
	if err == nil {
		_, err = remote.ClientFor[apiextensionsv1.CustomResourceDefinition](w.API, kube.CRDs.WithVersion("v1"), "").Create(ctx, &crd)
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		w.Warnf("cert-manager's CA injector will not start here until someone who may create CRDs runs this command: %v", err)
	}
}
