package apiproxy

import (
	"context"
	"crypto/tls"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// KeeperConfig describes a Keeper.
type KeeperConfig struct {
	KCP kube.Origin
	// Cluster and Namespace are where the certificate is kept. Without a Namespace there are no resolvers, and so no certificate.
	Cluster   kube.Client
	Namespace string
	// Changed is called when Authorities or KCP's Trust has a new answer, and Report with each outcome.
	Changed func()
	Report  func(error)
}

// Keeper knows which authorities pods must trust, and makes the proxy's certificate when there is none.
type Keeper struct {
	config      KeeperConfig
	authorities atomic.Pointer[[]byte]
}

// NewKeeper sends no request.
func NewKeeper(config KeeperConfig) *Keeper { return &Keeper{config: config} }

// Authorities returns those of kcp's address and of the proxy. known is false until the cluster has answered.
func (k *Keeper) Authorities() (bundle []byte, known bool) {
	if bundle := k.authorities.Load(); bundle != nil {
		return *bundle, true
	}
	return nil, false
}

// Run looks at both every half minute until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	backoff := retry.Backoff{First: time.Second / 2, Max: retry.MaxDelay}
	var proxyCA, announced string
	for failures := 0; ; {
		found, err := k.ensureCertificate(ctx)
		if ctx.Err() != nil {
			return
		}
		k.config.Report(err)
		delay := retry.MaxDelay
		if err == nil {
			proxyCA, failures = found, 0
		} else {
			failures++
			delay = backoff.Delay(failures, err)
		}
		// Pods need not wait for what the cluster refuses.
		if class := retry.Classify(err); err == nil || (class == retry.Forbidden || class == retry.Rejected) && failures > 1 || failures > 5 {
			trust := k.config.KCP.Trust()
			k.authorities.Store(new(kube.JoinCAs(nil, []byte(trust.CA), []byte(proxyCA))))
			if state := fmt.Sprint(trust, proxyCA); state != announced {
				announced = state
				k.config.Changed()
			}
		}
		if !retry.Sleep(ctx, delay) {
			return
		}
	}
}

func (k *Keeper) ensureCertificate(ctx context.Context) (authority string, err error) {
	if k.config.Namespace == "" {
		return "", nil
	}
	ref := kube.Ref{Resource: kube.Secrets.WithVersion("v1"), Namespace: k.config.Namespace, Name: SecretName}
	secret, err := kube.Get[corev1.Secret](ctx, k.config.Cluster, ref)
	if retry.Gone(err, SecretName) {
		secret = &corev1.Secret{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: metav1.ObjectMeta{Name: SecretName}, Type: corev1.SecretTypeTLS,
		}
		if secret.Data, err = issue(time.Now()); err == nil {
			secret, err = kube.Create[corev1.Secret](ctx, k.config.Cluster, ref, secret)
		}
	}
	if status, answered := kube.StatusOf(err); answered && retry.Classify(err) != retry.Forbidden {
		// A webhook's own words could quote the key.
		return "", withheld{fmt.Sprintf("the cluster answers %d for Secret %s/%s", status.Code, ref.Namespace, ref.Name), err}
	} else if err != nil {
		return "", err
	}
	if _, err := certificateOf(secret.Data); err != nil {
		return "", fmt.Errorf("the Secret %s/%s holds no certificate and key: delete it, and it is made again", ref.Namespace, ref.Name)
	}
	return string(secret.Data[corev1.ServiceAccountRootCAKey]), nil
}

// withheld is an error that does not show its cause's message.
type withheld struct {
	message string
	cause   error
}

func (w withheld) Error() string { return w.message }
func (w withheld) Unwrap() error { return w.cause }

func certificateOf(data map[string][]byte) (tls.Certificate, error) {
	return tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
}
