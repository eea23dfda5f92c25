package servers

import (
	"context"
	"errors"
	"fmt"
	"slices"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/syncer/syncer/test/framework/pki"
	"github.com/syncer/syncer/test/framework/process"
)

// StartShardedKCP starts a current kcp of two shards, "root" and "shard-1",
// behind a front proxy. Each shard can be stopped by itself. It always runs the
// pinned version, since it needs more programs than KCP_BIN names.
func StartShardedKCP(ctx context.Context, dir string) (*KCP, error) {
	creds, err := newCredentials(dir, "system:kcp:admin")
	if err != nil {
		return nil, err
	}
	ports, err := process.FreePorts(10)
	if err != nil {
		return nil, err
	}
	frontPort, cachePorts := ports[0], ports[1:4]
	k := &KCP{Generation: Current, Admin: creds.admin(frontPort), UserToken: creds.userToken, dir: dir}
	k.Shards = []*Shard{
		newPeerShard("root", creds, ports[4:7], k.Admin.URL),
		newPeerShard("shard-1", creds, ports[7:10], k.Admin.URL),
	}
	cache, front := newCacheServer(creds, cachePorts), newFrontProxy(creds, frontPort)
	k.support = []*Server{cache, front}

	err = writePeerFiles(creds, peerURLs{front: k.Admin.URL, root: k.Shards[0].URL, cache: loopbackURL(cachePorts[0])})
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

func newCacheServer(creds *credentials, ports []string) *Server {
	return &Server{
		config: process.Config{
			Path: currentTool("cache-server"),
			Args: append(creds.servingFlags(ports[0]), "--root-directory="+creds.file("cache-data"),
				"--embedded-etcd-client-port="+ports[1], "--embedded-etcd-peer-port="+ports[2]),
			Env: []string{"UNSAFE_E2E_HACK_DISABLE_ETCD_FSYNC=true"},
			Log: creds.file("cache-server.log"),
		},
		ready: creds.admin(ports[0]).answers("/readyz"),
	}
}

func newFrontProxy(creds *credentials, port string) *Server {
	return &Server{
		config: process.Config{
			Path: currentTool("kcp-front-proxy"),
			Args: slices.Concat(creds.servingFlags(port), creds.authenticationFlags(), []string{
				"--root-directory=" + creds.file("front-proxy-data"), "--mapping-file=" + creds.file("mapping.yaml"),
				"--root-kubeconfig=" + creds.file("shard.kubeconfig"), "--shards-kubeconfig=" + creds.file("shard.kubeconfig"),
				"--service-account-lookup=false",
			}),
			Log: creds.file("front-proxy.log"),
		},
		ready: creds.admin(port).answers("/clusters/root/apis/core.kcp.io/v1alpha1/shards/shard-1"),
	}
}

type peerURLs struct{ front, root, cache string }

// writePeerFiles writes the credentials with which the programs reach each other.
func writePeerFiles(creds *credentials, urls peerURLs) error {
	frontCA, err := pki.NewAuthority()
	if err != nil {
		return err
	}
	front, frontErr := frontCA.Client("front-proxy")
	shard, shardErr := creds.authority.Client("shard", "system:masters")
	mapping := fmt.Appendf(nil, "- {path: /clusters/, backend: %q, backend_server_ca: %q, proxy_client_cert: %q, proxy_client_key: %q}\n",
		urls.root, creds.file("ca.crt"), creds.file("front.crt"), creds.file("front.key"))
	return errors.Join(frontErr, shardErr,
		writeFiles(creds.dir, map[string][]byte{
			"front-ca.crt": frontCA.PEM, "front.crt": front.Certificate, "front.key": front.Key,
			"shard.crt": shard.Certificate, "shard.key": shard.Key, "mapping.yaml": mapping,
		}),
		writePeerKubeconfig(creds, "shard", urls.root, "system:masters"),
		writePeerKubeconfig(creds, "cache", urls.cache, "system:masters"),
		writePeerKubeconfig(creds, "logical-cluster-admin", urls.root, "system:kcp:logical-cluster-admin"),
		writePeerKubeconfig(creds, "external-logical-cluster-admin", urls.front, "system:kcp:external-logical-cluster-admin"),
	)
}

func writePeerKubeconfig(creds *credentials, user, url, group string) error {
	pair, err := creds.authority.Client(user, group)
	if err != nil {
		return err
	}
	config := kubeconfig(url, creds.authority.PEM, &clientcmdapi.AuthInfo{ClientCertificateData: pair.Certificate, ClientKeyData: pair.Key})
	// A shard looks for this context in the root shard's kubeconfig.
	config.Contexts["shard-base"] = config.Contexts["default"]
	return WriteKubeconfig(config, creds.file(user+".kubeconfig"))
}
