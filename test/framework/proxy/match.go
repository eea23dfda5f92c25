package proxy

import "time"

// None, in a string field of a Match, stands for the empty string: the core
// group, the main resource, or no namespace.
const None = "-"

// Match selects requests. Every field that is set must hold, so the zero Match selects all.
type Match struct {
	Verb                  string
	Cluster               string
	Group, Version        string
	Resource, Subresource string
	Namespace, Name       string
	// Token is the bearer token that the request carries.
	Token string
	// Status applies to recorded requests only: a rule acts before there is one.
	Status int
	Since  time.Time

	Writes, Discovery, OpenAPI, Virtual bool
	// Where is any further test. It must not call the proxy.
	Where func(Request) bool
}

func (m Match) matches(r Request) bool {
	return is(m.Verb, r.Verb) && is(m.Cluster, r.Cluster) && is(m.Group, r.Group) && is(m.Version, r.Version) &&
		is(m.Resource, r.Resource) && is(m.Subresource, r.Subresource) &&
		is(m.Namespace, r.Namespace) && is(m.Name, r.Name) && is(m.Token, r.token) &&
		(m.Status == 0 || m.Status == r.Status) && !r.Time.Before(m.Since) &&
		(!m.Writes || r.IsWrite()) && (!m.Discovery || r.Discovery) && (!m.OpenAPI || r.OpenAPI) && (!m.Virtual || r.Virtual) &&
		(m.Where == nil || m.Where(r))
}

func is(want, got string) bool { return want == "" || want == got || want == None && got == "" }
