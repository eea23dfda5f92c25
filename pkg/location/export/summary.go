package export

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apischema"
)

// importSummary is an import's spec as it is cached: with a digest in place of its
// schema. A hundred like targets then cost one read of each schema, and no memory.
type importSummary struct {
	Name     string
	Target   string
	Resource schema.GroupResource
	Digest   string
}

// summarize replaces an import's spec by its importSummary.
func summarize(imported *kube.Object) {
	spec := kube.Field[apiresource.APIResourceImportSpec](imported, "spec")
	content, _ := json.Marshal(spec.CommonAPIResourceSpec) // It was decoded from JSON a moment ago.
	summary, _ := json.Marshal(importSummary{
		Name: imported.Name, Target: spec.Location,
		Resource: schema.GroupResource{Group: spec.GroupVersion.APIGroup(), Resource: spec.Plural},
		Digest:   fmt.Sprintf("%x", sha256.Sum256(append(content, imported.Annotations[apischema.AnnotationScale]...))),
	})
	imported.KeepOnly()
	imported.SetField("spec", summary)
}

func summaryOf(cached *kube.Object) importSummary { return kube.Field[importSummary](cached, "spec") }
