package upstream

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// ErrStale means that a live read disagrees with the cache, which will catch up.
var ErrStale error = apierrors.NewConflict(schema.GroupResource{}, "", errors.New("the cache is behind kcp"))

const statusOperation = "update the status of"

// send makes one request. With record set, the answer goes into the cache.
func (sh *Shard) send(ctx context.Context, operation string, key kube.Key, record bool,
	request func(kube.Ref, resourcemapper.Mapping) (*kube.Object, error),
) (Source, error) {
	watched, _ := sh.Mapping(key.Resource)
	answer := Source{Key: key, Shard: sh}
	err := sh.router.Do(ctx, resourcemapper.Request{Operation: operation, Key: key, Version: watched.Resource.Version, WritesStatus: operation == statusOperation},
		func(ref kube.Ref, mapping resourcemapper.Mapping) (err error) {
			feed := sh.feed(key.Resource)
			if feed == nil || !record {
				answer.Object, err = request(ref, mapping)
				return err
			}
			ticket := feed.Ticket()
			if answer.Object, err = request(ref, mapping); err == nil && answer.Cluster == key.Cluster && mapping.Resource == watched.Resource {
				feed.Record(ticket, answer.Object)
			}
			return err
		})
	return answer, err
}

// Read gets an object from kcp itself. found is false only when kcp says that
// this very object does not exist.
func (sh *Shard) Read(ctx context.Context, key kube.Key) (source Source, found bool, err error) {
	source, err = sh.send(ctx, "read", key, false, func(ref kube.Ref, _ resourcemapper.Mapping) (*kube.Object, error) {
		return kube.Get[kube.Object](ctx, sh.router.Client, ref)
	})
	if retry.Gone(err, key.Name) {
		return Source{}, false, nil
	}
	return source, err == nil, err
}

// ReadAll lists an API across all workspaces from kcp itself.
func (sh *Shard) ReadAll(ctx context.Context, resource schema.GroupResource) ([]*kube.Object, error) {
	return sh.list(ctx, kube.Key{Resource: resource, Cluster: kube.AllClusters}, nil)
}

// list reads the collection at a key that has no name. keep may be nil.
func (sh *Shard) list(ctx context.Context, key kube.Key, keep func(*kube.Object) bool) (objects []*kube.Object, err error) {
	_, err = sh.send(ctx, "list", key, false,
		func(ref kube.Ref, _ resourcemapper.Mapping) (*kube.Object, error) {
			page, err := kube.List(ctx, sh.router.Client, ref, kube.Selector{Keep: keep}, 0, "")
			if err == nil {
				objects = page.Items
			}
			return nil, err
		})
	return objects, err
}

// Create makes an upstream object.
func (sh *Shard) Create(ctx context.Context, key kube.Key, object kube.Map) (Source, error) {
	return sh.send(ctx, "create", key, true, func(ref kube.Ref, _ resourcemapper.Mapping) (*kube.Object, error) {
		return kube.Create[kube.Object](ctx, sh.router.Client, ref, object)
	})
}

// Reread gets the source again from kcp. If it has gone or been replaced, the error is ErrStale.
func (s Source) Reread(ctx context.Context) (Source, error) {
	live, found, err := s.Shard.Read(ctx, s.Key)
	if err == nil && (!found || live.UID != s.UID) {
		return Source{}, ErrStale
	}
	return live, err
}

// Delete removes this very object.
func (s Source) Delete(ctx context.Context) error {
	_, err := s.Shard.send(ctx, "delete", s.Key, false, func(ref kube.Ref, _ resourcemapper.Mapping) (*kube.Object, error) {
		return nil, kube.Delete(ctx, s.Shard.router.Client, ref, s.UID)
	})
	return err
}

// Patch sends a merge patch. It is never an apply, which would bring a deleted source back.
func (s Source) Patch(ctx context.Context, patch kube.Map) (Source, error) {
	return s.patch(ctx, patch, true)
}

func (s Source) patch(ctx context.Context, patch kube.Map, record bool) (Source, error) {
	return s.Shard.send(ctx, "update", s.Key, record, func(ref kube.Ref, _ resourcemapper.Mapping) (*kube.Object, error) {
		return kube.Patch[kube.Object](ctx, s.Shard.router.Client, ref, kube.Pinned(patch, s.UID))
	})
}

// PatchStatus sends a merge patch of the status, wherever this workspace takes it.
func (s Source) PatchStatus(ctx context.Context, status kube.Map) (Source, error) {
	return s.patchStatus(ctx, kube.Map{"status": status}, false)
}

// PatchStatusSubresource counts a kind without that subresource as a missing route.
func (s Source) PatchStatusSubresource(ctx context.Context, status kube.Map) (Source, error) {
	return s.patchStatus(ctx, kube.Map{"status": status}, true)
}

// PatchStatusIfUnchanged fails with a conflict if the source has changed in any way since it was read.
func (s Source) PatchStatusIfUnchanged(ctx context.Context, status kube.Map) (Source, error) {
	return s.patchStatus(ctx, kube.Map{"status": status, "metadata": kube.Map{"resourceVersion": s.ResourceVersion}}, false)
}

func (s Source) patchStatus(ctx context.Context, patch kube.Map, subresourceOnly bool) (Source, error) {
	client := s.Shard.router.Client
	return s.Shard.send(ctx, statusOperation, s.Key, true, func(ref kube.Ref, mapping resourcemapper.Mapping) (*kube.Object, error) {
		statusRef, notServed := ref, fmt.Errorf("%s/status: %w", s.Key.Resource, retry.ErrNotServed)
		if mapping.HasStatus {
			statusRef.Subresource = "status"
		} else if subresourceOnly {
			return nil, notServed
		}
		answer, err := kube.Patch[kube.Object](ctx, client, statusRef, kube.Pinned(patch, s.UID))
		if !mapping.HasStatus || retry.Classify(err) != retry.NotFound {
			return answer, err
		}
		// A missing subresource is answered in the same words as a missing object.
		if live, err := kube.Get[kube.Object](ctx, client, ref); err != nil {
			return nil, err
		} else if live.UID != s.UID {
			return nil, ErrStale
		}
		return nil, notServed
	})
}
