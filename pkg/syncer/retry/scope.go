package retry

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Scope is what can fail as one: an operation on an API in a workspace. With
// only Server set it is a whole server.
type Scope struct {
	Server   string
	Cluster  string
	Resource schema.GroupResource
	// Operation keeps a read that works from vouching for a write that does not.
	Operation string
}

func (s Scope) String() string {
	switch {
	case s.Resource.Empty():
		return "use " + s.Server
	case s.Cluster == "":
		return s.Operation + " " + s.Resource.String()
	}
	return fmt.Sprintf("%s %s in workspace %s", s.Operation, s.Resource, s.Cluster)
}

// api is the same for the scopes of one API in all workspaces.
func (s Scope) api() Scope { return Scope{Server: s.Server, Resource: s.Resource} }

// everywhere is the same for one operation on one API in all workspaces.
func (s Scope) everywhere() Scope {
	s.Cluster = ""
	return s
}
