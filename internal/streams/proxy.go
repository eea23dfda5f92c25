package streams

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/proxy"

	"github.com/syncer/syncer/internal/backends"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
)

// maxPage is the most that a page may have with its links rewritten, since all of it is then held in memory.
const maxPage = 256 << 10

// toPods keeps no connection, since a pod's address may soon be another tenant's.
var toPods = &http.Transport{
	DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext, DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10,
	TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // Kubernetes' proxy checks no certificate either, and sends no credentials.
}

// proxy calls the pod itself. The namespace's policy admits the syncer, but on most clusters not the API server.
func (h *Handler) proxy(w http.ResponseWriter, r *http.Request, asked route.Route, found object) (err error) {
	scheme, _, port, _ := utilnet.SplitSchemeNamePort(asked.Name)
	finder := backends.Finder{Sources: h.Sources, Cluster: h.Cluster, Children: h.Children}
	var backend backends.Backend
	if found.key.Resource == kube.Services {
		backend, err = finder.Service(found.key, port)
	} else {
		backend, err = finder.Pod(found.key, found.real, port)
	}
	if err == nil {
		err = backend.Confirm(r.Context(), h.Client)
	}
	if err != nil {
		return apierrors.NewServiceUnavailable(err.Error())
	}
	forwardToPod(w, r, asked, cmp.Or(scheme, "http")+"://"+backend.Address)
	return nil
}

func forwardToPod(w http.ResponseWriter, r *http.Request, asked route.Route, server string) {
	if asked.Below == "" && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
		// Relative links would otherwise lead out of the proxy.
		http.Redirect(w, r, (&url.URL{Path: asked.Path() + "/", RawQuery: r.URL.RawQuery}).String(), http.StatusMovedPermanently)
		return
	}
	r.Header.Del("Accept-Encoding")
	route.Hop{
		URL: server + asked.Below, Transport: toPods,
		Edit: func(answer *http.Response) error {
			return rewriteLinks(answer, strings.TrimSuffix(asked.Path(), asked.Below))
		},
		Failed: func(err error) {
			route.Fail(w, apierrors.NewServiceUnavailable(fmt.Sprintf("error trying to reach service: %v", err)))
		},
	}.Forward(w, r)
}

// rewriteLinks points a redirect, or a page's links, back at the proxy.
func rewriteLinks(answer *http.Response, prefix string) error {
	if answer.Header.Get("Location") != "" && answer.StatusCode/100 == 3 {
		return asKubernetes(answer, prefix)
	}
	if !strings.HasPrefix(answer.Header.Get("Content-Type"), "text/html") || answer.Header.Get("Content-Encoding") != "" ||
		answer.Request.Method == http.MethodHead || answer.StatusCode == http.StatusSwitchingProtocols {
		return nil
	}
	page, err := io.ReadAll(io.LimitReader(answer.Body, maxPage+1))
	// Each link has an equals sign, and may gain the prefix.
	if err == nil && len(page)+bytes.Count(page, []byte("="))*len(prefix) <= maxPage {
		edited := &http.Response{Request: answer.Request, Header: http.Header{"Content-Type": {"text/html"}}, Body: io.NopCloser(bytes.NewReader(page))}
		if asKubernetes(edited, prefix) == nil && edited.ContentLength <= maxPage {
			answer.Header.Del("Content-Length")
			page, err = io.ReadAll(edited.Body)
		}
	}
	answer.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(page), answer.Body), answer.Body}
	return err
}

// asKubernetes edits an answer in place.
func asKubernetes(answer *http.Response, prefix string) error {
	_, err := (&proxy.Transport{PathPrepend: prefix, RoundTripper: answered{answer}}).RoundTrip(answer.Request) //nolint:bodyclose // It is the caller's.
	return err
}

type answered struct{ answer *http.Response }

func (a answered) RoundTrip(*http.Request) (*http.Response, error) { return a.answer, nil }
