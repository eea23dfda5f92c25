package export

import (
	"crypto/sha256"
	"encoding/json"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apischema"
)

// importSummary is an import as it is cached: with a digest in place of its
// schema. A hundred like targets then cost one read of each schema, and no memory.
type importSummary struct {
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   apiresource.APIResourceImportSpec `json:"spec"`
	Digest string                            `json:"-"`
}

func (s *importSummary) digestSchema() {
	content, _ := json.Marshal(s.Spec.CommonAPIResourceSpec) // It was decoded from JSON a moment ago.
	sum := sha256.Sum256(append(content, s.Annotations[apischema.AnnotationScale]...))
	s.Digest, s.Spec.OpenAPIV3Schema = string(sum[:]), runtime.RawExtension{}
}

func (s *importSummary) resource() schema.GroupResource {
	return schema.GroupResource{Group: s.Spec.GroupVersion.APIGroup(), Resource: s.Spec.Plural}
}
