package kube

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/syncer/syncer/test/framework/pki"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startEcho answers with its name, the path, and who the client says it is. It refuses the token "revoked".
func startEcho(t *testing.T, name string) (url string, authority *pki.Authority) {
	authority, err := pki.NewAuthority()
	must(t, err)
	pair, err := authority.Server()
	must(t, err)
	certificate, err := tls.X509KeyPair(pair.Certificate, pair.Key)
	must(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		for _, peer := range r.TLS.PeerCertificates {
			who += peer.Subject.CommonName
		}
		if who == "revoked" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_ = json.NewEncoder(w).Encode(name + " " + r.URL.Path + " " + who)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL, authority
}

// mount is a directory of credentials, and a client that follows it.
type mount struct {
	t      *testing.T
	dir    string
	client Client
}

func (m *mount) write(name, content string) {
	must(m.t, os.WriteFile(filepath.Join(m.dir, name), []byte(content), 0o600))
}

func (m *mount) writeKubeconfig(server, user string) {
	m.write("kubeconfig", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
clusters: [{name: c, cluster: {server: %q, certificate-authority: ca.crt}}], users: [{name: u, user: {%s}}]}`, server, user))
}

func newMount(t *testing.T, path, user string) *mount {
	m := &mount{t: t, dir: t.TempDir()}
	url, authority := startEcho(t, "first")
	m.write("ca.crt", string(authority.PEM))
	m.write("token", "old\n")
	m.issue(authority, "old")
	m.writeKubeconfig(url+path, user)
	var err error
	m.client, err = Connect(ConnectionConfig{Kubeconfig: filepath.Join(m.dir, "kubeconfig")})
	must(t, err)
	return m
}

func (m *mount) issue(authority *pki.Authority, user string) {
	pair, err := authority.Client(user)
	must(m.t, err)
	m.write("tls.crt", string(pair.Certificate))
	m.write("tls.key", string(pair.Key))
}

func (m *mount) checkedAt(at time.Time) { m.client.Transport.(*connection).checked = at }

// require sends a request at a time when the files are due to be read.
func (m *mount) require(want string) {
	m.t.Helper()
	m.checkedAt(time.Time{})
	got, err := Read[string](m.t.Context(), m.client, "/api")
	if must(m.t, err); *got != want {
		m.t.Errorf("the server saw %q, want %q", *got, want)
	}
}

func TestTokenFileIsFollowed(t *testing.T) {
	m := newMount(t, "/clusters/root:org", "tokenFile: token")
	m.require("first /api old")
	m.write("token", "")
	m.require("first /api old")
	m.write("token", "new\r\n")
	m.require("first /api new")
}

func TestClientCertificateIsFollowed(t *testing.T) {
	m := newMount(t, "", "client-certificate: tls.crt, client-key: tls.key")
	m.require("first /api old")
	authority, err := pki.NewAuthority()
	must(t, err)
	m.issue(authority, "new")
	m.require("first /api new")
}

func TestKubeconfigIsFollowedToAnotherServer(t *testing.T) {
	m := newMount(t, "/old/prefix", "token: old")
	m.require("first /old/prefix/api old")
	m.write("kubeconfig", "users: [{")
	m.require("first /old/prefix/api old")
	url, authority := startEcho(t, "second")
	m.write("ca.crt", string(authority.PEM))
	m.writeKubeconfig(url+"/new/", "token: new")
	m.require("second /new/api new")
}

func TestRefusedTokenIsReloadedAtOnce(t *testing.T) {
	m := newMount(t, "", "tokenFile: token")
	m.write("token", "revoked")
	m.checkedAt(time.Time{})
	_, _ = Read[string](t.Context(), m.client, "/api")
	m.write("token", "new")
	m.checkedAt(time.Now().Add(time.Hour))
	if got, err := Read[string](t.Context(), m.client, "/api"); err != nil || *got != "first /api new" {
		t.Errorf("a token that was replaced a moment ago gave %v", err)
	}
}

func TestBrokenKubeconfigIsNotQuoted(t *testing.T) {
	m := &mount{t: t, dir: t.TempDir()}
	m.write("kubeconfig", "users:\n- user: hunter22\n  name: [")
	_, err := Connect(ConnectionConfig{Kubeconfig: filepath.Join(m.dir, "kubeconfig")})
	if err == nil || strings.Contains(err.Error(), "hunter22") || !strings.Contains(err.Error(), "not a valid kubeconfig") {
		t.Errorf("the error is %v", err)
	}
}
