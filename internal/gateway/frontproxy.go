package gateway

import (
	"crypto/x509"
	"errors"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/route"
)

// frontProxy is kcp's, where it maps the paths of streams to the gateway. It keeps the caller's credentials
// and names the caller in headers, so the gateway has to ask kcp by impersonation.
type frontProxy struct {
	authority *loaded[*x509.CertPool]
	token     *loaded[string]
}

func newFrontProxy(o *options) (*frontProxy, error) {
	authority, authorityErr := load("--front-proxy-ca-file", authorities, o.frontProxyCAFile)
	token, tokenErr := load("--front-proxy-token-file", func(contents ...[]byte) (string, error) {
		if words := strings.Fields(string(contents[0])); len(words) == 1 {
			return words[0], nil
		}
		return "", errors.New("it must hold one token and nothing else")
	}, o.frontProxyTokenFile)
	return &frontProxy{authority: authority, token: token}, errors.Join(authorityErr, tokenErr)
}

// identify gives a request of the front proxy's the credentials of the user that it names. It leaves any other alone.
func (p *frontProxy) identify(r *http.Request) error {
	if p == nil || r.Header.Get("X-Remote-User") == "" || !p.sent(r) {
		return nil
	}
	named := http.Header{"Authorization": {"Bearer " + p.token.get()}}
	for name, values := range r.Header {
		if part, found := strings.CutPrefix(name, "X-Remote-"); found && (part == "User" || part == "Group" || strings.HasPrefix(part, "Extra-")) {
			named["Impersonate-"+part] = values
		}
		// It would ride on our token, and not on the caller's.
		if strings.HasPrefix(name, "Impersonate-") {
			return route.Refusal(http.StatusForbidden, metav1.StatusReasonForbidden, "--as does not work for streams through kcp's front proxy")
		}
	}
	route.TakeIdentity(r.Header)
	for name, values := range named {
		r.Header[name] = values
	}
	return nil
}

func (p *frontProxy) sent(r *http.Request) bool {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return false
	}
	chain, between := r.TLS.PeerCertificates, x509.NewCertPool()
	for _, certificate := range chain[1:] {
		between.AddCert(certificate)
	}
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: p.authority.get(), Intermediates: between, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	return err == nil
}
