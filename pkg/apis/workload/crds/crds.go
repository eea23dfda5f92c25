// Package crds holds the CustomResourceDefinitions that a location workspace
// needs on current kcp. kcp v0.11 has both kinds built in.
package crds

import (
	_ "embed"
	"fmt"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

var (
	//go:embed synctargets.yaml
	syncTargets []byte
	//go:embed apiresourceimports.yaml
	apiResourceImports []byte
)

// All returns new copies of the SyncTarget and APIResourceImport definitions.
func All() []*apiextensionsv1.CustomResourceDefinition {
	return []*apiextensionsv1.CustomResourceDefinition{mustParse(syncTargets), mustParse(apiResourceImports)}
}

func mustParse(manifest []byte) *apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	if err := yaml.UnmarshalStrict(manifest, crd); err != nil {
		panic(fmt.Sprintf("embedded CustomResourceDefinition: %v", err))
	}
	return crd
}
