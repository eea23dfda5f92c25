package proxy

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Request is one recorded request.
type Request struct {
	Time time.Time
	// Verb is get, list, watch, create, update, patch, delete or deletecollection.
	Verb  string
	Path  string
	Query url.Values
	// Virtual is true for a request to one of kcp's virtual workspaces.
	Virtual bool
	// Cluster is the logical cluster, path or "*" after /clusters/.
	Cluster                       string
	Group, Version                string
	Resource, Subresource         string
	Namespace, Name               string
	Discovery, OpenAPI            bool
	Body                          []byte
	ContentType, Accept, Protocol string
	// Status is zero until an answer has begun, and stays so if none was sent.
	Status int
	// Open is true until the answer has ended.
	Open bool

	token string
}

// IsWrite reports whether the request can change something. Asking who one is, or for a token, stores nothing.
func (r Request) IsWrite() bool {
	return slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, r.Verb) &&
		r.Resource != "selfsubjectreviews" && r.Subresource != "token"
}

// String describes the request without its credentials or body.
func (r Request) String() string {
	return fmt.Sprintf("%s %s %s -> %d", r.Time.Format("15:04:05.000"), r.Verb, r.Path, r.Status)
}

// GoString keeps the token out of %#v too.
func (r Request) GoString() string { return r.String() }

func parseRequest(r *http.Request, body []byte) Request {
	req := Request{
		Time: time.Now(), Path: r.URL.Path, Query: r.URL.Query(), Body: body, Open: true,
		ContentType: r.Header.Get("Content-Type"), Accept: r.Header.Get("Accept"), Protocol: r.Proto,
		token: strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "),
	}
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	req.Virtual = parts[0] == "services"
	if i := slices.Index(parts, "clusters"); (i == 0 || i > 0 && req.Virtual) && i+1 < len(parts) {
		req.Cluster, parts = parts[i+1], parts[i+2:]
	}
	req.parseAPIPath(parts)
	req.Verb = req.verb(r.Method)
	return req
}

func (r *Request) parseAPIPath(parts []string) {
	next := func() (part string) {
		if len(parts) > 0 {
			part, parts = parts[0], parts[1:]
		}
		return part
	}
	switch next() {
	case "openapi":
		r.OpenAPI = true
		return
	case "apis":
		r.Group = next()
	case "api":
	default:
		return
	}
	r.Version = next()
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize" {
		r.Namespace, parts = parts[1], parts[2:]
	}
	// kcp lets a wildcard request add ":IDENTITY" to the resource.
	r.Resource, _, _ = strings.Cut(next(), ":")
	r.Name, r.Subresource = next(), next()
	r.Discovery = r.Resource == ""
}

func (r *Request) verb(method string) string {
	collection := r.Resource != "" && r.Name == ""
	watch := r.Query.Get("watch")
	switch {
	case method == http.MethodPost:
		return "create"
	case method == http.MethodPut:
		return "update"
	case method == http.MethodDelete && collection:
		return "deletecollection"
	case method == http.MethodGet && (watch == "true" || watch == "1"):
		return "watch"
	case method == http.MethodGet && collection:
		return "list"
	}
	return strings.ToLower(method)
}
