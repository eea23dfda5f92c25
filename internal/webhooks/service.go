package webhooks

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	registration "k8s.io/api/admissionregistration/v1"
	"k8s.io/utils/ptr"

	"github.com/syncer/syncer/internal/backends"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
)

// call posts a review to a Service of the workspace, and checks its certificate as Kubernetes does.
func (c *Controller) call(ctx context.Context, held *holding, to registration.WebhookClientConfig, review []byte) ([]byte, error) {
	if to.Service == nil {
		return nil, errors.New("this webhook no longer names a Service, or is past the workspace's quota of bytes")
	}
	key := kube.Key{Resource: kube.Services, Cluster: held.workspace, Namespace: to.Service.Namespace, Name: to.Service.Name}
	namespace, _ := c.Sources.Get(key.NamespaceKey())
	if err := route.CheckPlacement(c.Target, namespace.Object); err != nil {
		return nil, err
	}
	backend, err := backends.Finder{Sources: c.Sources, Cluster: c.Cluster, Children: c.Children}.Service(key, fmt.Sprint(ptr.Deref(to.Service.Port, 443)))
	if err != nil {
		return nil, err
	}
	trust := &tls.Config{ServerName: key.Name + "." + key.Namespace + ".svc", MinVersion: tls.VersionTLS12}
	if len(to.CABundle) > 0 {
		trust.RootCAs = x509.NewCertPool()
		trust.RootCAs.AppendCertsFromPEM(to.CABundle)
	}
	target := url.URL{Scheme: "https", Host: backend.Address, Path: ptr.Deref(to.Service.Path, "")}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(review))
	if err != nil {
		return nil, err
	}
	request.Host, request.Header = trust.ServerName, http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json"}}
	// A transport, unlike a client, follows no redirect.
	response, err := (&http.Transport{TLSClientConfig: trust, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10}).RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("calling %s: %w", trust.ServerName, err)
	}
	defer response.Body.Close()
	answer, err := held.read(response.Body)
	if err != nil {
		return nil, fmt.Errorf("reading from %s: %w", trust.ServerName, err)
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %d: %.200s", trust.ServerName, response.StatusCode, answer)
	}
	return answer, nil
}
