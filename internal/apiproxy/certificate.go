// Package apiproxy lets pods reach their workspace as kubernetes.default.svc.
// kcp's certificate lacks that name, so the resolver ends the TLS
// connection with one of ours, and passes the request on to kcp.
package apiproxy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/internal/kube"
)

// SecretName is that of the certificate's Secret, in the syncer's namespace.
const SecretName = "kcp-api-proxy"

// Host is the name by which a pod knows its API server.
const Host = "kubernetes.default.svc.cluster.local"

// validYears is long because running pods never load another authority.
const validYears = 20

// issue returns a Secret's data. The authority's key is thrown away, so trusting it trusts this one certificate.
func issue(now time.Time) (map[string][]byte, error) {
	authorityKey, authorityErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	key, keyErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(authorityErr, keyErr); err != nil {
		return nil, err
	}
	from, until := now.AddDate(0, 0, -1), now.AddDate(validYears, 0, 0)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: SecretName + "-" + rand.Text()}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	authorityDER, err := x509.CreateCertificate(rand.Reader, template, template, &authorityKey.PublicKey, authorityKey)
	if err != nil {
		return nil, err
	}
	authority, err := x509.ParseCertificate(authorityDER)
	if err != nil {
		return nil, err
	}
	der, certificateErr := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: "kubernetes"}, NotBefore: from, NotAfter: until,
		DNSNames: []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc", Host},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, authority, &key.PublicKey, authorityKey)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	return map[string][]byte{
		corev1.ServiceAccountRootCAKey: kube.EncodeCertificate(authorityDER), corev1.TLSCertKey: kube.EncodeCertificate(der),
		corev1.TLSPrivateKeyKey: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}, errors.Join(certificateErr, keyErr)
}
