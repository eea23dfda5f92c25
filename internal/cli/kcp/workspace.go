// Package kcp connects the plugin to a workspace, and has the kinds of kcp that it uses.
package kcp

import (
	"context"
	"fmt"
	"regexp"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/cli/capability"
	"github.com/syncer/syncer/internal/cli/gatewayaddress"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/terminal"
)

// Workspace is a kcp workspace, and the console of the command that works on it.
type Workspace struct {
	terminal.Console
	*remote.API
	// Can is what this kcp does by itself.
	Can capability.Set
	// Server is kcp's address without a workspace.
	Server string
	Path   string
	// Gateway is the one that kubectl goes through, if any. The plugin never does.
	Gateway gatewayaddress.Address

	shardCA func() []byte
}

// At returns a client for another address of the same kcp, with the same credentials.
func (w *Workspace) At(url string) (*Workspace, error) {
	config, err := w.configFor(url)
	if err != nil {
		return nil, err
	}
	api, err := remote.New(config)
	if err != nil {
		return nil, err
	}
	return &Workspace{Console: w.Console, API: api, Can: w.Can, Server: w.Server}, nil
}

func (w *Workspace) discover(ctx context.Context) error {
	groups, err := remote.Fetch[metav1.APIGroupList](ctx, w.API, "/apis")
	switch {
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		return fmt.Errorf("workspace %s does not exist, or you have no access to it: %w", w.Path, err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("kcp at %s does not accept your credentials; log in again: %w", w.Server, err)
	case err != nil:
		return fmt.Errorf("reaching kcp at %s: %w", w.Server, err)
	}
	w.Can, err = capability.Of(metav1.ExtractGroupVersions(groups))
	return err
}

// APIs returns a resource of apis.kcp.io at the version in which exports and bindings are written.
func (w *Workspace) APIs(resource string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: capability.APIsGroup, Version: w.Can.APIsVersion, Resource: resource}
}

// Exports returns a client for the APIExports.
func (w *Workspace) Exports() remote.Client[APIExport] {
	return remote.ClientFor[APIExport](w.API, w.APIs("apiexports"), "")
}

// Bindings returns a client for the APIBindings.
func (w *Workspace) Bindings() remote.Client[APIBinding] {
	return remote.ClientFor[APIBinding](w.API, w.APIs("apibindings"), "")
}

// Placements returns a client for the Placements.
func (w *Workspace) Placements() remote.Client[Placement] {
	return remote.ClientFor[Placement](w.API, PlacementResource, "")
}

// ReplacesLists reports whether this kcp is known to mistake a strategic merge patch of a built-in kind for a plain one.
func (w *Workspace) ReplacesLists(ctx context.Context) bool {
	text, _ := w.Version(ctx)
	return listReplacers.MatchString(text)
}

var listReplacers = regexp.MustCompile(`kcp-v0\.3[0-2]\.`)
