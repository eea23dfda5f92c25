package gateway

import (
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestOnlySomeReadsHaveAConnectionToThemselves(t *testing.T) {
	kcp := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("{}")) }))
	kcp.EnableHTTP2 = true
	kcp.StartTLS()
	defer kcp.Close()
	authorities := x509.NewCertPool()
	authorities.AddCert(kcp.Certificate())
	transport := transportToKCP(authorities)
	var open []func()
	require := func(method, query string, major int) {
		t.Helper()
		request, _ := http.NewRequestWithContext(t.Context(), method, kcp.URL+query, nil)
		response, err := transport.RoundTrip(request) //nolint:bodyclose // They are closed below.
		if err != nil || response.ProtoMajor != major {
			t.Fatalf("request %d, %s %q, gave %v: %v", len(open), method, query, response, err)
		}
		open = append(open, func() { response.Body.Close() })
	}
	require(http.MethodGet, "?watch=true", 2)
	require(http.MethodPost, "", 2)
	for range plainConnections {
		require(http.MethodGet, "", 1)
	}
	require(http.MethodGet, "", 2)
	for _, closeBody := range open {
		closeBody()
	}
	require(http.MethodGet, "", 1)
}
