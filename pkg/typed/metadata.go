package typed

import (
	"net/http"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

// NewMetadataClient returns a client whose lists and watches carry only
// metadata. Unlike client-go's, it never asks for protobuf.
func NewMetadataClient(config *rest.Config) (dynamic.Interface, error) {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return metadataOnly{next: next} })
	return dynamic.NewForConfig(config)
}

type metadataOnly struct{ next http.RoundTripper }

func (m metadataOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	kind := "PartialObjectMetadataList"
	if request.URL.Query().Has("watch") {
		kind = "PartialObjectMetadata"
	}
	request = request.Clone(request.Context())
	request.Header.Set("Accept", "application/json;as="+kind+";g=meta.k8s.io;v=v1,application/json")
	return m.next.RoundTrip(request)
}

// WrappedRoundTripper lets client-go reach the transport to close its connections.
func (m metadataOnly) WrappedRoundTripper() http.RoundTripper { return m.next }
