package bind

import (
	"context"
	_ "embed"
	"fmt"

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

// awaitAPIServices returns what to wait for: while a CRD is new, kcp serves no OpenAPI for its whole workspace, and kubectl
// cannot explain or validate. Workloads run without this API, so a failure is only noted.
func (b *bound) awaitAPIServices(ctx context.Context, w *kcp.Workspace) (missing string) {
	if !b.webhooks || b.apiServicesErr != nil {
		return ""
	}
	crd, err := ensureAPIServices(ctx, w)
	switch {
	case apierrors.IsAlreadyExists(err):
	case err != nil:
		b.apiServicesErr = err
	case apihelpers.IsCRDConditionFalse(crd, apiextensionsv1.NamesAccepted):
		b.apiServicesErr = fmt.Errorf("CRD %s: %s", crd.Name, apihelpers.FindCRDCondition(crd, apiextensionsv1.NamesAccepted).Message)
	case !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established):
		return "kcp to serve " + crd.Name
	}
	return ""
}

// ensureAPIServices gives the workspace an API that kcp lacks, and without which CA injectors such as cert-manager's do not start.
func ensureAPIServices(ctx context.Context, w *kcp.Workspace) (*apiextensionsv1.CustomResourceDefinition, error) {
	var wanted apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal(emptyAPIServices, &wanted); err != nil {
		return nil, err
	}
	crds := remote.ClientFor[apiextensionsv1.CustomResourceDefinition](w.API, kube.CRDs.WithVersion("v1"), "")
	if crd, err := crds.Get(ctx, wanted.Name); err == nil {
		return crd, nil
	}
	return crds.Create(ctx, &wanted)
}
