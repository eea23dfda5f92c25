package kube

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"
	"slices"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

const (
	// RootCA is the ConfigMap in which a server publishes its authority, in every namespace.
	RootCA = "kube-root-ca.crt"
	// ShardsCluster names the entry of a kubeconfig that has the authority of kcp's shards, where the front proxy's is another.
	ShardsCluster = "kcp-shards"
	// GatewayContext names the context of a syncer's kubeconfig, and its cluster, that `workload sync --gateway` writes.
	GatewayContext = "workload-gateway"
)

// Trust is where a server is and how to recognise it. It holds no credential.
type Trust struct {
	Server     string `json:"server"`
	ServerName string `json:"serverName,omitempty"`
	// CA is the kubeconfig's authority or, without one, the system's root that vouched for the server.
	CA string `json:"ca,omitempty"`
}

// Origin is the server that a kubeconfig names.
type Origin interface{ Trust() Trust }

// JoinCAs adds to a PEM bundle the certificates of others that it lacks.
func JoinCAs(bundle []byte, others ...[]byte) []byte {
	known := certificatesIn(bundle)
	for _, other := range others {
		for _, der := range certificatesIn(other) {
			if slices.ContainsFunc(known, func(k []byte) bool { return bytes.Equal(k, der) }) {
				continue
			}
			if len(bundle) > 0 && !bytes.HasSuffix(bundle, []byte("\n")) {
				bundle = slices.Concat(bundle, []byte("\n"))
			}
			known, bundle = append(known, der), slices.Concat(bundle, EncodeCertificate(der))
		}
	}
	return bundle
}

// certificatesIn leaves out any other block, such as a key that was pasted beside its certificate.
func certificatesIn(bundle []byte) (all [][]byte) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			all = append(all, block.Bytes)
		}
	}
	return all
}

// EncodeCertificate returns a certificate as PEM.
func EncodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// ForShards returns a configuration with the same credentials, which also trusts the shards' authority.
// A list of authorities would not do, since it cannot name the system's roots.
func ForShards(config *rest.Config, ca []byte) (*rest.Config, error) {
	settings, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	settings = cmp.Or(settings, &tls.Config{})
	if settings.RootCAs == nil {
		if settings.RootCAs, err = x509.SystemCertPool(); err != nil {
			return nil, err
		}
	}
	if !settings.RootCAs.AppendCertsFromPEM(ca) {
		return nil, errors.New("the authority of kcp's shards holds no certificate in PEM")
	}
	settings.ServerName = "" // That is the front proxy's.
	shards := rest.CopyConfig(config)
	shards.TLSClientConfig = rest.TLSClientConfig{}
	shards.Transport = utilnet.SetTransportDefaults(&http.Transport{TLSClientConfig: settings, Proxy: config.Proxy})
	return shards, nil
}
