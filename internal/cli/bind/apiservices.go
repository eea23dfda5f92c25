package bind

import (
	"context"
	_ "embed"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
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
// It returns what to wait for: while a CRD is new, kcp serves no OpenAPI for its whole workspace, and kubectl cannot explain or validate.
func (b *bound) addAPIServices(ctx context.Context, w *kcp.Workspace) (missing string, err error) {
	if !b.webhooks || b.apiServicesRefusal != nil {
		return "", nil
	}
	var wanted apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal(emptyAPIServices, &wanted); err != nil {
		return "", err
	}
	crds := remote.ClientFor[apiextensionsv1.CustomResourceDefinition](w.API, kube.CRDs.WithVersion("v1"), "")
	crd, err := crds.Find(ctx, wanted.Name)
	if err == nil && crd == nil || apierrors.IsForbidden(err) { // One may be allowed to create what one may not read.
		crd, err = crds.Create(ctx, &wanted)
	}
	switch {
	case apierrors.IsForbidden(err):
		b.apiServicesRefusal = err
	case err != nil && !apierrors.IsAlreadyExists(err):
		return "", err
	case err == nil && !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established):
		return "kcp to serve " + wanted.Name, nil
	}
	return "", nil
}
