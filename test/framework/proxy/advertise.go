package proxy

import (
	"bytes"
	"slices"
)

// advertising lists the resources in which kcp gives out its own URLs.
var advertising = []string{"synctargets", "apiexports", "apiexportendpointslices"}

// Advertise makes the answers of this proxy name another proxy wherever kcp
// names that proxy's backend. It sends virtual workspace traffic, or one
// shard's, through a proxy of its own.
func (p *Proxy) Advertise(other *Proxy) {
	p.locked(func() { p.advertised[other.backend.String()] = other.URL() })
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
		f([]byte(actual+"/"), []byte(shown+"/"))
	}
}
