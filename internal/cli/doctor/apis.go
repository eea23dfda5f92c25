package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/diagnose"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/apischema"
)

// schemas decodes each distinct schema once, since like clusters import the same large ones.
type schemas map[string]*apischema.Schema

func (s schemas) decode(raw []byte) (*apischema.Schema, error) {
	if s[string(raw)] == nil {
		root := &apischema.Schema{}
		if err := json.Unmarshal(raw, root); err != nil {
			return nil, err
		}
		s[string(raw)] = root
	}
	return s[string(raw)], nil
}

func readImports(ctx context.Context, w *kcp.Workspace) (apis []diagnose.API, err error) {
	seen := schemas{}
	var errs []error
	err = w.Each(ctx, kcp.ImportResource, "", metav1.ListOptions{Limit: 20}, func(object *unstructured.Unstructured) {
		imported, err := remote.Decode[kcp.APIImport](object, nil)
		if err != nil {
			errs = append(errs, err)
			return
		}
		spec := imported.Spec
		root, err := seen.decode(spec.Schema.Raw)
		if err != nil {
			errs = append(errs, fmt.Errorf("reading APIResourceImport %s: %w", imported.Name, err))
		}
		resource := schema.GroupResource{Group: spec.GroupVersion.Group, Resource: spec.Plural}
		apis = append(apis, diagnose.API{Target: spec.Location, Resource: resource.String(), Version: spec.GroupVersion.Version, Schema: root})
	})
	return apis, errors.Join(append(errs, remote.IgnoreNotFound(err))...)
}

// readExported leaves out what kcp v0.11 has accepted: comparing that tells nothing, and needs rights in root:compute.
func readExported(ctx context.Context, w *kcp.Workspace, targets []*diagnose.Target) (apis []diagnose.API, err error) {
	if !w.Can.PublishesAPIs {
		return readSchemas(ctx, w, workload.ExportName, func(string) bool { return true })
	}
	var refused []string
	var exports []workload.ExportReference
	for _, target := range targets {
		for _, r := range target.Status.SyncedResources {
			if r.State != workload.ResourceAccepted {
				refused, exports = append(refused, r.GroupResource().String()), append(exports, target.Spec.SupportedAPIExports...)
			}
		}
	}
	for i, export := range exports {
		if slices.Index(exports, export) < i {
			continue
		}
		home, err := w.At(w.Server + "/clusters/" + cmp.Or(export.Path, w.Path))
		if err != nil {
			return nil, err
		}
		found, err := readSchemas(ctx, home, export.Export, func(resource string) bool { return slices.Contains(refused, resource) })
		if err != nil {
			return nil, err
		}
		apis = append(apis, found...)
	}
	return apis, nil
}

func readSchemas(ctx context.Context, w *kcp.Workspace, name string, wanted func(resource string) bool) (apis []diagnose.API, err error) {
	export, err := w.Exports().Find(ctx, name)
	if export == nil {
		return nil, err
	}
	names := export.Spec.Schemas
	for _, resource := range export.Spec.Resources {
		names = append(names, resource.Schema)
	}
	for _, name := range names {
		// kcp requires PREFIX.PLURAL.GROUP, with "core" for the empty group.
		_, resource, _ := strings.Cut(strings.TrimSuffix(name, ".core"), ".")
		if !wanted(resource) {
			continue
		}
		stored, err := remote.ClientFor[kcp.ResourceSchema](w.API, kcp.SchemaResource, "").Get(ctx, name)
		if err != nil {
			return nil, err
		}
		for _, version := range stored.Spec.Versions {
			root, err := schemas{}.decode(version.Schema.Raw)
			if err != nil {
				return nil, fmt.Errorf("reading APIResourceSchema %s: %w", name, err)
			}
			apis = append(apis, diagnose.API{Resource: resource, Version: version.Name, Schema: root})
		}
	}
	return apis, nil
}
