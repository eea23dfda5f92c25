//go:build e2e

package e2e

import (
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/pki"
	"github.com/syncer/syncer/test/framework/proxy"
	"github.com/syncer/syncer/test/framework/servers"
)

// rotating is one side's credentials, kept in files of their own.
type rotating struct {
	name                          string
	proxy, spare                  *proxy.Proxy
	kubeconfig, tokenFile, caFile string
	backend                       servers.Access
	mint                          func() string
	tokens                        []string
}

func (r *rotating) token() string { return r.tokens[len(r.tokens)-1] }

// replaceFile swaps a file in one step, as the kubelet does.
func replaceFile(t *testing.T, file, content string) {
	t.Helper()
	framework.Must(t, os.WriteFile(file+".new", []byte(content), 0o600))
	framework.Must(t, os.Rename(file+".new", file))
}

func TestCredentialsRotateWithoutARestart(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		s := prepareScene(t, env, sceneOptions{noDeployments: true, syncer: framework.SyncerOptions{Flags: hastySweep}})
		both := []*rotating{
			{name: "kcp", proxy: s.syncer.Upstream, kubeconfig: s.syncer.Pod.UpstreamKubeconfig, backend: env.KCP.Admin, mint: func() string { return mintKCPToken(s) }},
			{name: "cluster", proxy: s.syncer.Downstream, kubeconfig: s.syncer.Pod.DownstreamKubeconfig, backend: env.Cluster.Access, mint: func() string {
				token, err := s.target.Manifest.Token(t.Context(), env.Cluster.Kube)
				framework.Must(t, err)
				return token
			}},
		}
		for _, r := range both {
			r.spare = startSpareProxy(t, r.backend)
			r.tokenFile, r.caFile = filepath.Join(env.Dir, r.name+".token"), filepath.Join(env.Dir, r.name+".crt")
			s.syncer.EditKubeconfig(r.kubeconfig, func(cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
				r.tokens = []string{user.Token}
				replaceFile(t, r.tokenFile, user.Token)
				replaceFile(t, r.caFile, string(cluster.CertificateAuthorityData))
				user.Token, user.TokenFile, cluster.CertificateAuthorityData, cluster.CertificateAuthority = "", r.tokenFile, nil, r.caFile
			})
		}
		for _, shard := range env.KCP.Shards {
			if shard.URL != env.KCP.Admin.URL {
				framework.Must(t, both[0].spare.Mount(shard.Name, shard.URL, []byte(shard.CA)))
			}
		}
		s.syncer.Start()
		s.tenant = s.newTenant()
		copied := s.syncedNow("default", configMaps, configMapYAML("settings", "blue"))
		for _, r := range both {
			s.act(r.name+" token", func(s *scene) { rotateToken(s, r) })
			s.act(r.name+" CA", func(s *scene) { rotateCA(s, r) })
			s.act(r.name+" kubeconfig", func(s *scene) { rotateKubeconfig(s, r) })
			for _, token := range r.tokens {
				if strings.Contains(s.syncer.Log(), token) {
					t.Errorf("a token for %s was logged", r.name)
				}
			}
		}
		s.down("default").require(configMaps, "settings", "{.metadata.uid}", string(copied.GetUID()))
	})
}

// mintKCPToken returns a further token of the syncer's ServiceAccount.
func mintKCPToken(s *scene) string {
	location, name := place{s.t, s.env.Location.Client, "default"}, s.env.Unique("rotated")
	location.create(secrets, `{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: `+name+
		`, annotations: {kubernetes.io/service-account.name: `+s.target.SyncerID()+`}}}`)
	token, err := base64.StdEncoding.DecodeString(location.awaitText(secrets, name, "{.data.token}", "ZXlK"))
	framework.Must(s.t, err)
	return string(token)
}

func requireEditArrives(s *scene) {
	s.t.Helper()
	value := s.env.Unique("v")
	s.up("default").patch(configMaps, "settings", `{"data":{"key":"`+value+`"}}`)
	s.down("default").await(configMaps, "settings", "{.data.key}", value)
	s.syncer.AwaitReady()
	s.requireNoDeletes()
}

func (r *rotating) revoke(token string) {
	r.proxy.Add(proxy.Rule{Match: proxy.Match{Token: token}, Action: proxy.Status(401)})
	r.proxy.CutWatches(proxy.Match{})
}

func rotateToken(s *scene, r *rotating) {
	old := r.token()
	r.tokens = append(r.tokens, r.mint())
	replaceFile(s.t, r.tokenFile, r.token()+"\r\n")
	r.revoke(old)
	requireEditArrives(s)

	// This time the new one is late.
	r.revoke(r.token())
	s.awaitUnready("Unauthorized")
	r.tokens = append(r.tokens, r.mint())
	replaceFile(s.t, r.tokenFile, r.token())
	requireEditArrives(s)
}

func rotateCA(s *scene, r *rotating) {
	authority, err := pki.NewAuthority()
	framework.Must(s.t, err)
	framework.Must(s.t, r.proxy.SetAuthority(authority))
	r.proxy.Refuse()
	framework.Eventually(s.t, "the proxy has its port again", r.proxy.Accept)
	s.awaitUnready("unknown authority")
	replaceFile(s.t, r.caFile, string(authority.PEM))
	requireEditArrives(s)
}

// rotateKubeconfig moves to another address, CA and token, by way of a file that is half written.
func rotateKubeconfig(s *scene, r *rotating) {
	logged := s.syncer.Log()
	replaceFile(s.t, r.kubeconfig, "users: [{user: {token: "+r.token())
	framework.Eventually(s.t, "the broken file is reported", func() error {
		requireEditArrives(s)
		if !strings.Contains(strings.TrimPrefix(s.syncer.Log(), logged), "is not a valid kubeconfig") {
			return errors.New("it is not in the log")
		}
		return nil
	})

	moved := r.spare
	r.tokens = append(r.tokens, r.mint())
	framework.Must(s.t, servers.Access{URL: moved.URL(), CA: moved.CA(), Token: r.token()}.WriteKubeconfig(r.kubeconfig))
	r.proxy.Refuse()
	requireEditArrives(s)
	if len(moved.Requests(proxy.Match{Token: r.token(), Resource: "configmaps"})) == 0 {
		s.t.Error("the new address and token are not in use")
	}
	for _, request := range moved.Requests(proxy.Match{Verb: "delete"}) {
		s.t.Errorf("the syncer sent %v", request)
	}
}

func startSpareProxy(t *testing.T, backend servers.Access) *proxy.Proxy {
	t.Helper()
	p, err := proxy.Start(proxy.Config{Backend: backend.URL, BackendCA: backend.CA})
	framework.Must(t, err)
	t.Cleanup(p.Close)
	return p
}
