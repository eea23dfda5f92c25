package framework

import (
	"slices"

	"github.com/syncer/syncer/test/framework/servers"
)

// Workspace is a workspace directly below root, as its admin.
type Workspace struct {
	*Client
	servers.Workspace
	Shard *servers.Shard

	env *Env
}

// NewWorkspace makes an empty workspace that is bound to nothing. Shards take turns, and the location has had the root's.
func (e *Env) NewWorkspace() *Workspace {
	e.t.Helper()
	return e.NewWorkspaceOn(e.KCP.Shards[len(e.workspaces)%len(e.KCP.Shards)].Name)
}

// NewWorkspaceOn is NewWorkspace on the named shard.
func (e *Env) NewWorkspaceOn(shard string) *Workspace {
	e.t.Helper()
	create := e.KCP.CreateWorkspace
	if e.lean && !e.IsV011() {
		create = e.KCP.CreatePlainWorkspace
	}
	created, err := create(e.t.Context(), e.Unique("ws"), shard)
	Must(e.t, err)
	w := &Workspace{Client: e.NewClient(e.KCP.Workspace(created.Path)), Workspace: created, env: e}
	w.Shard = e.KCP.Shards[slices.IndexFunc(e.KCP.Shards, func(s *servers.Shard) bool { return s.Name == shard })]
	e.workspaces = append(e.workspaces, w)
	return w
}

// NewTenant makes a workspace and binds it. A syncer must be running, or there are no APIs to wait for.
func (e *Env) NewTenant(bindFlags ...string) *Workspace {
	e.t.Helper()
	w := e.NewWorkspace()
	w.Bind(bindFlags...)
	return w
}

// Bind runs our `workload bind` for the test's location workspace.
func (w *Workspace) Bind(flags ...string) {
	w.t.Helper()
	w.Plugin(append([]string{"bind", w.env.Location.Path, "--timeout=" + Patience.String()}, flags...)...)
}

// AsUser returns a client for servers.UserName, who has no rights until given some.
func (w *Workspace) AsUser() *Client {
	w.t.Helper()
	access := w.Access
	access.Token = w.env.KCP.UserToken
	return w.env.NewClient(access)
}

// Root returns a client for the root workspace, which holds the Workspace objects.
func (e *Env) Root() *Client {
	e.t.Helper()
	return e.NewClient(e.KCP.Workspace("root"))
}
