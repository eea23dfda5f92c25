package webhooks

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/syncer/translate"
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
	address, err := c.endpoint(key, ptr.Deref(to.Service.Port, 443))
	if err != nil {
		return nil, err
	}
	trust := &tls.Config{ServerName: key.Name + "." + key.Namespace + ".svc", MinVersion: tls.VersionTLS12}
	if len(to.CABundle) > 0 {
		trust.RootCAs = x509.NewCertPool()
		trust.RootCAs.AppendCertsFromPEM(to.CABundle)
	}
	target := url.URL{Scheme: "https", Host: address, Path: ptr.Deref(to.Service.Path, "")}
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

// endpoint returns the address of a ready pod that a Service selects. It never goes by an external name or by Endpoints, which could lead anywhere.
func (c *Controller) endpoint(key kube.Key, port int32) (string, error) {
	service, _ := c.Cluster.Copy(key)
	if service == nil {
		return "", fmt.Errorf("service %q not found in namespace %q", key.Name, key.Namespace)
	}
	spec := kube.Field[corev1.ServiceSpec](service, "spec")
	i := slices.IndexFunc(spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port })
	if i < 0 || len(spec.Selector) == 0 {
		return "", fmt.Errorf("service %q needs a selector, and the port %d", key.Name, port)
	}
	var addresses []string
	for podKey, pod := range c.Children.WithCopies(key.Sibling(kube.Pods, "")) {
		status := kube.Field[corev1.PodStatus](pod, "status")
		ready := spec.PublishNotReadyAddresses || pod.DeletionTimestamp == nil && slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		// The address of a pod that has ended may be another tenant's by now.
		if !ready || status.PodIP == "" || status.Phase != corev1.PodRunning || !labels.SelectorFromSet(spec.Selector).Matches(labels.Set(pod.Labels)) {
			continue
		}
		if number := c.portOf(podKey, pod, spec.Ports[i].TargetPort); number > 0 {
			addresses = append(addresses, net.JoinHostPort(status.PodIP, strconv.Itoa(int(number))))
		}
	}
	if len(addresses) == 0 {
		return "", fmt.Errorf("no endpoints available for service %q", key.Name)
	}
	return addresses[rand.IntN(len(addresses))], nil
}

// portOf is zero for a name that the pod lacks.
func (c *Controller) portOf(key kube.Key, pod *kube.Object, port intstr.IntOrString) int32 {
	if port.Type == intstr.Int {
		return port.IntVal
	}
	if source, found := c.Sources.Get(key); found && translate.StampOf(pod).UID == source.UID {
		pod = source.Object // A copy is cached without its containers.
	}
	for _, known := range translate.TemplateOf(kube.Pods, pod).Ports() {
		if known.Name == port.StrVal {
			return known.ContainerPort
		}
	}
	return 0
}
