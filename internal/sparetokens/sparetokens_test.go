package sparetokens

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/kube"
)

const oneWorkspace = "/services/apiexport/location/kubernetes/clusters/tenant/api/v1/configmaps"

// kcp answers with the token and the body of each request. The syncer's own token is the empty one.
type kcp struct {
	mu sync.Mutex
	// revoked is the number of the last token that is no longer valid.
	issued, revoked, overlaps int
	busy                      map[string]bool
	refusal                   error
}

func (k *kcp) issue(context.Context) (string, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.issued++
	return fmt.Sprintf("%04d", k.issued), k.refusal
}

func (k *kcp) RoundTrip(r *http.Request) (*http.Response, error) {
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	body, _ := io.ReadAll(r.Body)
	k.mu.Lock()
	defer k.mu.Unlock()
	if token != "" && (r.URL.Host != "home" || token <= fmt.Sprintf("%04d", k.revoked)) {
		return &http.Response{StatusCode: http.StatusUnauthorized, Body: http.NoBody}, nil
	}
	if k.busy[token] {
		k.overlaps++
	}
	k.busy[token] = true
	k.mu.Unlock()
	time.Sleep(10 * time.Millisecond)
	k.mu.Lock()
	k.busy[token] = false
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(token + string(body)))}, nil
}

// run gives a test a function that sends a request, and returns the token with which it arrived whole.
func run(t *testing.T, test func(t *testing.T, server *kcp, send func(address string) string)) {
	synctest.Test(t, func(t *testing.T) {
		server := &kcp{busy: map[string]bool{}}
		transport := &Transport{Next: server}
		transport.Enable(server.issue)
		test(t, server, func(address string) string {
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://"+address, strings.NewReader(" body"))
			response, err := transport.RoundTrip(request)
			if err != nil {
				return err.Error()
			}
			defer response.Body.Close()
			answer, _ := io.ReadAll(response.Body)
			token, whole := strings.CutSuffix(string(answer), " body")
			if !whole {
				t.Errorf("%s was answered with %d %q", address, response.StatusCode, answer)
			}
			return token
		})
	})
}

func TestNoTokenIsSharedOrUsedOften(t *testing.T) {
	run(t, func(t *testing.T, server *kcp, send func(string) string) {
		const workers, requests = 20, 40
		burst := func() {
			var running sync.WaitGroup
			for range workers {
				running.Go(func() {
					for range requests {
						send("home" + oneWorkspace)
					}
				})
			}
			running.Wait()
		}
		burst()
		first, least := server.issued, workers*requests/maxUses
		time.Sleep(remembered)
		if burst(); server.overlaps > 0 || first < least || server.issued > least+workers {
			t.Errorf("%d overlaps, with %d tokens after one burst and %d after two", server.overlaps, first, server.issued)
		}
		server.revoked = server.issued
		time.Sleep(Lifetime)
		if token := send("home" + oneWorkspace); token != fmt.Sprintf("%04d", server.revoked+1) {
			t.Errorf("after all had expired the token was %q", token)
		}
	})
}

func TestOtherRequestsKeepTheSyncersToken(t *testing.T) {
	run(t, func(t *testing.T, _ *kcp, send func(string) string) {
		for _, path := range []string{"/clusters/location/api", strings.Replace(oneWorkspace, "tenant", "*", 1)} {
			if token := send("home" + path); token != "" {
				t.Errorf("%s got the token %s", path, token)
			}
		}
	})
}

func TestRefusedTokensCostNoRequest(t *testing.T) {
	run(t, func(t *testing.T, server *kcp, send func(string) string) {
		send("home" + oneWorkspace)
		server.revoked = server.issued
		if token := send("home" + oneWorkspace); token != "0002" {
			t.Errorf("after the account was made again the token was %q", token)
		}
		if tokens := send("other"+oneWorkspace) + send("other"+oneWorkspace); tokens != "" || server.issued != 3 {
			t.Errorf("another shard got %q, after %d were issued", tokens, server.issued)
		}
		server.refusal = apierrors.NewForbidden(kube.ServiceAccounts, "syncer", errors.New(`User "syncer" cannot create`))
		if tokens := send("home"+oneWorkspace) + send("home"+oneWorkspace); tokens != "" || server.issued != 4 {
			t.Errorf("without the right the tokens were %q, after %d were asked for", tokens, server.issued)
		}
		time.Sleep(refusalPause)
		server.refusal = apierrors.NewServiceUnavailable("busy")
		if tokens := send("home"+oneWorkspace) + send("home"+oneWorkspace); tokens != "" || server.issued != 5 {
			t.Errorf("from a kcp in trouble the tokens were %q, after %d were asked for", tokens, server.issued)
		}
		server.refusal = nil
		if time.Sleep(refusalPause); send("home"+oneWorkspace) == "" {
			t.Error("the right is never tried again")
		}
	})
}

func TestOnlyTheAffectedReleasesNeedThem(t *testing.T) {
	for release, want := range map[string]bool{"0.11.0": false, "0.26.0": false, "0.27.1": true, "0.30.3": true, "0.31.0": false, "0.300.0": false} {
		if Needed("v1.31.6+kcp-v"+release) != want {
			t.Errorf("Needed(%s) is %v", release, !want)
		}
	}
}
