package apiimporter

import (
	"slices"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/syncer/syncer/internal/failure"
)

func TestWhichVersionsOfACRDAreImported(t *testing.T) {
	for name, test := range map[string]struct {
		legacy, webhook bool
		imported, want  []string
	}{
		"all that are served":                  {want: []string{"v2", "v1"}},
		"the newest on kcp v0.11":              {legacy: true, want: []string{"v2"}},
		"the newest with a webhook":            {webhook: true, want: []string{"v2"}},
		"the one imported before":              {legacy: true, imported: []string{"v1"}, want: []string{"v1"}},
		"a retired one under its old name":     {legacy: true, imported: []string{"v1beta1"}, want: []string{"v1beta1"}},
		"none if a webhook's version is ended": {webhook: true, imported: []string{"v1beta1"}},
	} {
		t.Run(name, func(t *testing.T) {
			crd := &apiextensionsv1.CustomResourceDefinition{}
			crd.Spec.Versions = []apiextensionsv1.CustomResourceDefinitionVersion{{Name: "v1beta1"}, {Name: "v1", Served: true}, {Name: "v2", Served: true}}
			if test.webhook {
				crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter}
			}
			drafts, err := crdDrafts(crd, test.imported, dialectOf(Config{Legacy: test.legacy}))
			var got []string
			for _, d := range drafts {
				got = append(got, d.spec.GroupVersion.Version)
			}
			if !slices.Equal(got, test.want) || (failure.ReasonOf(err) == ReasonIncompatible) != (test.want == nil) {
				t.Errorf("got %v and %v, want %v", got, err, test.want)
			}
		})
	}
}
