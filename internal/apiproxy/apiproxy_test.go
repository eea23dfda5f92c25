package apiproxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/test/fakeapi"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestPodsReachTheirWorkspaceOverVerifiedTLS(t *testing.T) {
	kcp := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.URL.RequestURI(), " ", r.Header.Get("Authorization"))
	}))
	defer kcp.Close()
	data, server, listener := must(issue(time.Now())), &Server{Certificate: &Certificate{}}, must(net.Listen("tcp", "127.0.0.1:0"))
	must(0, server.Certificate.Set(data))
	fakeapi.Run(t, func(ctx context.Context) { must(0, server.Serve(ctx, listener)) })
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(data[corev1.ServiceAccountRootCAKey])
	get := func(name, path string) string {
		client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: name}, DisableKeepAlives: true}}
		request := must(http.NewRequest(http.MethodGet, "https://"+listener.Addr().String()+path, nil))
		request.Header.Set("Authorization", "Bearer pod")
		response, err := client.Do(request)
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		return string(must(io.ReadAll(response.Body)))
	}

	to := Destination{Trust: kube.Trust{Server: kcp.URL, CA: string(data[corev1.ServiceAccountRootCAKey])}, Workspace: "ws"}
	must(0, server.SetDestination(to))
	if got := get(Host, "/api"); !strings.Contains(got, "unknown authority") {
		t.Errorf("a kcp that cannot be verified gave %q", got)
	}
	to.CA = string(kube.EncodeCertificate(kcp.Certificate().Raw))
	must(0, server.SetDestination(to))
	for _, c := range [][3]string{
		{"kubernetes.default.svc", "/api/v1/pods?watch=1", "/clusters/ws/api/v1/pods?watch=1 Bearer pod"},
		{"kubernetes", "/apis/a%2Fb", "/clusters/ws/apis/a%2Fb Bearer pod"},
		{Host, "/clusters/other/api", "/clusters/other/api Bearer pod"},
		{"example.com", "/api", "not example.com"},
	} {
		if got := get(c[0], c[1]); !strings.HasSuffix(got, c[2]) {
			t.Errorf("%s%s gave %q, want %q", c[0], c[1], got, c[2])
		}
	}
}

type origin struct{ ca []byte }

func (o *origin) Trust() kube.Trust { return kube.Trust{CA: string(o.ca)} }

func TestCertificateIsKeptAndPodsDoNotWaitForARefusal(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		front := &origin{must(issue(time.Now()))[corev1.ServiceAccountRootCAKey]}
		var keeper *Keeper
		start := func() int {
			r.Start(func(r *testrig.Rig) func(context.Context) {
				keeper = NewKeeper(KeeperConfig{
					KCP: front, Cluster: r.ClusterClient(), Namespace: testrig.OwnNamespace, Changed: func() {}, Report: func(error) {},
				})
				return keeper.Run
			})
			bundle, known := keeper.Authorities()
			r.Require(known && strings.HasPrefix(string(bundle), string(front.ca)), "pods do not trust kcp's address")
			return strings.Count(string(bundle), "BEGIN")
		}
		r.Cluster.Fail(func(request testrig.Request) *apierrors.StatusError {
			if request.Verb != "create" {
				return nil
			}
			return apierrors.NewForbidden(kube.Secrets, SecretName, errors.New("no"))
		})
		r.Require(start() == 1, "there is an authority without a certificate")
		r.Cluster.Fail(nil)
		r.Require(start() == 2, "the proxy's authority is missing")
		first, _ := keeper.Authorities()
		start()
		again, _ := keeper.Authorities()
		r.Require(string(again) == string(first), "a restart made another certificate")
	})
}
