package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/syncer/syncer/test/framework/pki"
)

// startTimeout is generous because servers start side by side on small machines.
const startTimeout = 5 * time.Minute

const (
	loopback = "127.0.0.1"
	// apiServiceIP is where pods reach a cluster's API server.
	apiServiceIP = "10.96.0.1"
)

// UserName is a user whom every server knows, and who has no rights until given some.
const UserName = "alice"

// Access is an address and the credentials for it.
type Access struct {
	URL   string `json:"url"`
	CA    []byte `json:"ca"`
	Token string `json:"token"`
}

// Config returns a client configuration that speaks JSON and is not throttled.
func (a Access) Config() *rest.Config {
	return &rest.Config{
		Host:            a.URL,
		BearerToken:     a.Token,
		TLSClientConfig: rest.TLSClientConfig{CAData: a.CA},
		ContentConfig:   rest.ContentConfig{ContentType: "application/json"},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
}

// Kubeconfig returns a kubeconfig whose one context is named "default".
func (a Access) Kubeconfig() *clientcmdapi.Config {
	return kubeconfig(a.URL, a.CA, &clientcmdapi.AuthInfo{Token: a.Token})
}

// WriteKubeconfig writes Kubeconfig to a file.
func (a Access) WriteKubeconfig(file string) error { return WriteKubeconfig(a.Kubeconfig(), file) }

func kubeconfig(url string, ca []byte, user *clientcmdapi.AuthInfo) *clientcmdapi.Config {
	return &clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"default": {Server: url, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"default": user},
		Contexts:       map[string]*clientcmdapi.Context{"default": {Cluster: "default", AuthInfo: "default"}},
		CurrentContext: "default",
	}
}

// WriteKubeconfig replaces a file in one step, as the kubelet replaces a mounted Secret.
func WriteKubeconfig(config *clientcmdapi.Config, file string) error {
	if err := clientcmd.WriteToFile(*config, file+".new"); err != nil {
		return err
	}
	return os.Rename(file+".new", file)
}

// answers returns a check that a GET of the path succeeds.
func (a Access) answers(path string) func(context.Context) error {
	return func(ctx context.Context) error {
		client, err := discovery.NewDiscoveryClientForConfig(a.Config())
		if err != nil {
			return err
		}
		return client.RESTClient().Get().AbsPath(path).Timeout(10 * time.Second).Do(ctx).Error()
	}
}

// credentials are the files that an API server needs to serve and authenticate.
type credentials struct {
	dir, host             string
	authority             *pki.Authority
	adminToken, userToken string
	// masterToken also opens kcp's system workspaces, which its admin's does not.
	masterToken string
}

func newCredentials(dir, adminGroup, host string) (*credentials, error) {
	authority, err := pki.NewAuthority()
	if err != nil {
		return nil, err
	}
	serving, err := authority.ServerAt(host, apiServiceIP)
	if err != nil {
		return nil, err
	}
	signingKey, err := pki.SigningKey()
	if err != nil {
		return nil, err
	}
	c := &credentials{dir: dir, host: host, authority: authority, adminToken: rand.Text(), userToken: rand.Text(), masterToken: rand.Text()}
	return c, writeFiles(dir, map[string][]byte{
		"ca.crt":      authority.PEM,
		"serving.crt": serving.Certificate,
		"serving.key": serving.Key,
		"signing.key": signingKey,
		"tokens.csv": fmt.Appendf(nil, "%s,admin,admin,%s\n%s,%s,user,users\n%s,master,master,system:masters\n",
			c.adminToken, adminGroup, c.userToken, UserName, c.masterToken),
	})
}

func (c *credentials) file(name string) string { return filepath.Join(c.dir, name) }

func (c *credentials) admin(port string) Access {
	return Access{URL: c.url(port), CA: c.authority.PEM, Token: c.adminToken}
}

func (c *credentials) servingFlags(port string) []string {
	return []string{
		"--bind-address=" + c.host, "--secure-port=" + port,
		"--tls-cert-file=" + c.file("serving.crt"), "--tls-private-key-file=" + c.file("serving.key"),
	}
}

func (c *credentials) authenticationFlags() []string {
	return []string{
		"--token-auth-file=" + c.file("tokens.csv"), "--client-ca-file=" + c.file("ca.crt"),
		"--service-account-key-file=" + c.file("signing.key"),
	}
}

// tokenControllerFlags go to whichever program fills in token Secrets.
func (c *credentials) tokenControllerFlags() []string {
	return []string{"--service-account-private-key-file=" + c.file("signing.key"), "--root-ca-file=" + c.file("ca.crt")}
}

func (c *credentials) url(port string) string { return "https://" + c.host + ":" + port }
