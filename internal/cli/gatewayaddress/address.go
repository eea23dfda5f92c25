// Package gatewayaddress says where a gateway is and how to recognise it, for syncers and tenants alike.
package gatewayaddress

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Address is stored in a target's settings and in workload.AnnotationGateway.
type Address struct {
	URL string `json:"url"`
	// CA is empty for the system's roots.
	CA string `json:"ca,omitempty"`
}

// Parse takes an address as people type it, and a file with its authority, which may be "".
func Parse(typed, caFile string) (Address, error) {
	typed = strings.TrimRight(strings.TrimSpace(typed), "/")
	if typed != "" && !strings.Contains(typed, "://") {
		typed = "https://" + typed
	}
	parsed, err := url.Parse(typed)
	if err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" || *parsed != (url.URL{Scheme: parsed.Scheme, Host: parsed.Host}) {
		return Address{}, errors.New("a gateway's address is https://HOST or https://HOST:PORT")
	}
	address := Address{URL: strings.ToLower(parsed.String())}
	if caFile == "" {
		return address, nil
	}
	data, err := os.ReadFile(caFile)
	if err != nil {
		return Address{}, err
	}
	if address.CA = string(kube.JoinCAs(nil, []byte(strings.TrimPrefix(string(data), "\uFEFF")))); address.CA == "" {
		return Address{}, fmt.Errorf("%s holds no certificate in PEM", caFile)
	}
	return address, nil
}

// Offered returns the gateway that an export or a binding names, if it names a usable one.
func Offered(annotations map[string]string) (Address, bool) {
	var stored Address
	if json.Unmarshal([]byte(annotations[workload.AnnotationGateway]), &stored) != nil {
		return Address{}, false
	}
	address, err := Parse(stored.URL, "")
	address.CA = stored.CA
	return address, err == nil
}

// Encode returns the value of workload.AnnotationGateway.
func (a Address) Encode() string {
	data, _ := json.Marshal(a) // Strings always encode.
	return string(data)
}

// WithAuthority finds out, where none was given, whether the gateway's authority is kcp's or one of the system's.
// It sends no credentials. flag is the one that names an authority.
func (a Address) WithAuthority(ctx context.Context, kcp *rest.Config, flag string) (Address, error) {
	if a.CA != "" {
		return a, nil
	}
	own := &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: kcp.CAFile, CAData: kcp.CAData}}
	err := rest.LoadTLSFiles(own)
	for _, ca := range []string{string(kube.JoinCAs(nil, own.CAData)), ""} {
		if a.CA = ca; err == nil || errors.As(err, new(*tls.CertificateVerificationError)) {
			if err = a.Greet(ctx); err == nil {
				return a, nil
			}
		}
	}
	return a, fmt.Errorf("checking the gateway: %w\nCorrect its address, or give its authority with %s", err, flag)
}

// Greet returns nil if a gateway answers at the address. It sends no credentials.
func (a Address) Greet(ctx context.Context) error {
	client, err := kube.FromREST(&rest.Config{Host: a.URL, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(a.CA)}})
	if err != nil {
		return err
	}
	greeting, err := kube.Read[route.Greeting](ctx, client, route.GreetingPath)
	if errors.As(err, new(*kube.ConnectionError)) || err == nil && greeting.Gateway {
		return err
	}
	return fmt.Errorf("%s answers, but is no gateway", a.URL)
}
