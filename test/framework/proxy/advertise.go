package proxy

import (
	"bytes"
	"errors"
	"net/url"
	"slices"
	"strings"
)

// advertising lists the resources in which kcp gives out its own URLs.
var advertising = []string{"synctargets", "apiexports", "apiexportendpointslices"}

// Advertise makes the answers of this proxy name another proxy wherever kcp
// names that proxy's backend. It sends virtual workspace traffic, or one
// shard's, through a proxy of its own.
func (p *Proxy) Advertise(other *Proxy) {
	p.locked(func() { p.advertised[other.backend.String()] = other.URL() })
}

const mountPrefix = "/shards/"

// Mount makes this proxy carry a shard's traffic too, so that one rule or record covers all of kcp. Call it before the first request.
func (p *Proxy) Mount(name, backend string, ca []byte) error {
	parsed, err := url.Parse(backend)
	if err != nil {
		return err
	}
	if !p.transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(ca) {
		return errors.New("the shard's authority holds no certificate")
	}
	p.locked(func() { p.mounted[name], p.advertised[backend] = parsed, p.URL()+mountPrefix+name })
	return nil
}

// route returns the backend of a URL, and takes a mounted one's prefix off the path.
func (p *Proxy) route(u *url.URL) *url.URL {
	p.mu.Lock()
	defer p.mu.Unlock()
	for name, backend := range p.mounted {
		if prefix := mountPrefix + name; strings.HasPrefix(u.Path, prefix+"/") {
			u.Path, u.RawPath = strings.TrimPrefix(u.Path, prefix), strings.TrimPrefix(u.RawPath, prefix)
			return backend
		}
	}
	return p.backend
}

func (p *Proxy) rewriteURLs(request Request, body []byte) []byte {
	p.eachAdvertised(request, func(actual, shown []byte) { body = bytes.ReplaceAll(body, actual, shown) })
	return body
}

// restoreURLs keeps our URLs out of kcp when a client writes back what it read.
func (p *Proxy) restoreURLs(request Request, body []byte) []byte {
	p.eachAdvertised(request, func(actual, shown []byte) { body = bytes.ReplaceAll(body, shown, actual) })
	return body
}

func (p *Proxy) eachAdvertised(request Request, f func(actual, shown []byte)) {
	if !slices.Contains(advertising, request.Resource) {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for actual, shown := range p.advertised {
		f([]byte(actual+"/services/"), []byte(shown+"/services/"))
	}
}
