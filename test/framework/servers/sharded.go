package servers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/syncer/syncer/test/framework/pki"
	"github.com/syncer/syncer/test/framework/process"
)

// StartShardedKCP starts a current kcp of two shards, "root" and "shard-1", behind a
// front proxy whose certificate is from another authority. Each shard can be stopped by itself.
func StartShardedKCP(ctx context.Context, dir string) (*KCP, error) {
	creds, err := newCredentials(dir, "system:kcp:admin", loopback)
	if err != nil {
		return nil, err
	}
	public, err := newCredentials(dir+"-front", "", loopback)
	if err != nil {
		return nil, err
	}
	ports, err := process.FreePorts(10)
	if err != nil {
		return nil, err
	}
	frontPort, cachePorts := ports[0], ports[1:4]
	public.adminToken = creds.adminToken
	k := &KCP{Generation: Current, Admin: public.admin(frontPort), UserToken: creds.userToken, dir: dir}
	k.Shards = []*Shard{
		newPeerShard("root", creds, ports[4:7], k.Admin.URL),
		newPeerShard("shard-1", creds, ports[7:10], k.Admin.URL),
	}
	cache, front := newCacheServer(ctx, creds, cachePorts), newFrontProxy(creds, public, frontPort)
	k.support = []*Server{cache, front}

	err = writePeerFiles(creds, peers{front: k.Admin, root: creds.admin(ports[4]), cache: creds.admin(cachePorts[0])})
	if err == nil {
		err = startAll(ctx, cache)
	}
	if err == nil {
		err = startAll(ctx, k.Shards[0].Server)
	}
	if err == nil {
		err = startAll(ctx, k.Shards[1].Server, front)
	}
	if err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

func newPeerShard(name string, creds *credentials, ports []string, frontURL string) *Shard {
	s := newShard(name, currentTool("kcp"), creds, ports)
	s.ready = inTurn(s.ready, creds.buildOpenAPI(ports[0]))
	s.config.Args = append(s.config.Args,
		"--shard-external-url="+frontURL,
		"--cache-kubeconfig="+creds.file("cache.kubeconfig"),
		"--logical-cluster-admin-kubeconfig="+creds.file("logical-cluster-admin.kubeconfig"),
		"--external-logical-cluster-admin-kubeconfig="+creds.file("external-logical-cluster-admin.kubeconfig"),
		"--shard-client-cert-file="+creds.file("shard.crt"), "--shard-client-key-file="+creds.file("shard.key"),
		"--shard-virtual-workspace-ca-file="+creds.file("ca.crt"),
		"--requestheader-client-ca-file="+creds.file("front-ca.crt"),
		"--requestheader-username-headers=X-Remote-User", "--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
		// A ServiceAccount exists on one shard only, yet its token must work on all.
		"--service-account-lookup=false",
	)
	if name != "root" {
		s.config.Args = append(s.config.Args, "--root-shard-kubeconfig-file="+creds.file("shard.kubeconfig"))
	}
	return s
}

func newCacheServer(ctx context.Context, creds *credentials, ports []string) *Server {
	flags := creds.servingFlags(ports[0])
	// Newer releases need a flag that older ones refuse. A program that cannot run is reported at its start.
	if help, _ := exec.CommandContext(ctx, currentTool("cache-server"), "--help").CombinedOutput(); bytes.Contains(help, []byte("--client-ca-file")) {
		flags = append(flags, "--client-ca-file="+creds.file("ca.crt"))
	}
	return &Server{
		config: process.Config{
			Path: currentTool("cache-server"),
			Args: append(flags, "--root-directory="+creds.file("cache-data"),
				"--embedded-etcd-client-port="+ports[1], "--embedded-etcd-peer-port="+ports[2]),
			Env: []string{"UNSAFE_E2E_HACK_DISABLE_ETCD_FSYNC=true"},
			Log: creds.file("cache-server.log"),
		},
		ready: creds.admin(ports[0]).answers("/readyz"),
	}
}

func newFrontProxy(creds, public *credentials, port string) *Server {
	return &Server{
		config: process.Config{
			Path: currentTool("kcp-front-proxy"),
			Args: slices.Concat(public.servingFlags(port), creds.authenticationFlags(), []string{
				"--root-directory=" + creds.file("front-proxy-data"), "--mapping-file=" + creds.file("mapping.yaml"),
				"--root-kubeconfig=" + creds.file("shard.kubeconfig"), "--shards-kubeconfig=" + creds.file("shard.kubeconfig"),
				"--service-account-lookup=false",
			}),
			Log: creds.file("front-proxy.log"),
		},
		ready: public.admin(port).answers("/clusters/root/apis/core.kcp.io/v1alpha1/shards/shard-1"),
	}
}

type peers struct{ front, root, cache Access }

// writePeerFiles writes the credentials with which the programs reach each other.
func writePeerFiles(creds *credentials, to peers) error {
	frontCA, err := pki.NewAuthority()
	if err != nil {
		return err
	}
	front, frontErr := frontCA.Client("front-proxy")
	shard, shardErr := creds.authority.Client("shard", "system:masters")
	mapping := fmt.Appendf(nil, "- {path: /clusters/, backend: %q, backend_server_ca: %q, proxy_client_cert: %q, proxy_client_key: %q}\n",
		to.root.URL, creds.file("ca.crt"), creds.file("front.crt"), creds.file("front.key"))
	return errors.Join(frontErr, shardErr,
		writeFiles(creds.dir, map[string][]byte{
			"front-ca.crt": frontCA.PEM, "front.crt": front.Certificate, "front.key": front.Key,
			"shard.crt": shard.Certificate, "shard.key": shard.Key, "mapping.yaml": mapping,
		}),
		writePeerKubeconfig(creds, "shard", to.root, "system:masters"),
		writePeerKubeconfig(creds, "cache", to.cache, "system:masters"),
		writePeerKubeconfig(creds, "logical-cluster-admin", to.root, "system:kcp:logical-cluster-admin"),
		writePeerKubeconfig(creds, "external-logical-cluster-admin", to.front, "system:kcp:external-logical-cluster-admin"),
	)
}

// FrontProxyCAFile has the authority of the client certificate of a sharded kcp's front proxy.
func (k *KCP) FrontProxyCAFile() string { return filepath.Join(k.dir, "front-ca.crt") }

// MapStreams restarts the front proxy, with the subresources of pods and Services leading to a gateway.
func (k *KCP) MapStreams(ctx context.Context, gateway, caFile string) error {
	file := filepath.Join(k.dir, "mapping.yaml")
	mapping, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	for _, path := range []string{"pods/{name}/log", "pods/{name}/exec", "pods/{name}/proxy", "services/{name}/proxy"} {
		mapping = fmt.Appendf(mapping, "- {path: %q, backend: %q, backend_server_ca: %q, proxy_client_cert: %q, proxy_client_key: %q}\n",
			"/clusters/{cluster}/api/v1/namespaces/{namespace}/"+path, gateway, caFile, filepath.Join(k.dir, "front.crt"), filepath.Join(k.dir, "front.key"))
	}
	front := k.support[len(k.support)-1]
	front.Stop()
	return errors.Join(os.WriteFile(file, mapping, 0o600), front.Start(ctx))
}

func writePeerKubeconfig(creds *credentials, user string, to Access, group string) error {
	pair, err := creds.authority.Client(user, group)
	if err != nil {
		return err
	}
	config := kubeconfig(to.URL, to.CA, &clientcmdapi.AuthInfo{ClientCertificateData: pair.Certificate, ClientKeyData: pair.Key})
	// A shard looks for this context in the root shard's kubeconfig.
	config.Contexts["shard-base"] = config.Contexts["default"]
	return WriteKubeconfig(config, creds.file(user+".kubeconfig"))
}

// StartDefaultKCP starts the kcp that a test gets unless it asks for more. With KCP_SHARDS=2 a current one has two shards.
func StartDefaultKCP(ctx context.Context, generation Generation, dir string) (*KCP, error) {
	switch shards := os.Getenv("KCP_SHARDS"); {
	case shards == "" || shards == "1" || generation == V011:
		return StartKCP(ctx, generation, dir)
	case shards == "2":
		return StartShardedKCP(ctx, dir)
	default:
		return nil, fmt.Errorf("KCP_SHARDS is %q, and must be 1 or 2", shards)
	}
}
