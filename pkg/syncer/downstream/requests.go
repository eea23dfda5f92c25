package downstream

import (
	"context"
	"fmt"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// Occupied is the error for a name that is taken by an object that is not ours.
type Occupied struct{ Key kube.Key }

func (o Occupied) Error() string {
	return fmt.Sprintf("the cluster already has %s %q, which does not belong to this object: choose another name", o.Key.Resource, o.Key.Name)
}

// Do sends a request about the downstream object that goes by a key. The caller
// is responsible for checking that it is one we may touch.
func (c *Cluster) Do(ctx context.Context, req resourcemapper.Request, send func(kube.Client, kube.Ref) error) error {
	return c.router.Do(ctx, req, func(ref kube.Ref, _ resourcemapper.Mapping) error {
		ref.Namespace, ref.Name = c.Namespace(req.Key.Cluster, req.Key.Namespace), translate.CopyName(req.Key.Resource, req.Key.Name)
		return send(c.config.Client, ref)
	})
}

// send caches the answer if it is our copy, as the watch would show it.
func (c *Cluster) send(
	ctx context.Context, operation string, key kube.Key, request func(kube.Ref) (*kube.Object, error),
) (answer *kube.Object, err error) {
	feed := c.feed(key.Resource)
	watched, _ := feed.Mapping()
	req := resourcemapper.Request{Operation: operation, Key: key, Version: watched.Resource.Version}
	err = c.Do(ctx, req, func(_ kube.Client, ref kube.Ref) error {
		ticket := feed.Ticket()
		answer, err = request(ref)
		if err == nil && answer != nil && ref.Resource == watched.Resource && c.labelled(answer) {
			feed.Record(ticket, answer)
		}
		return err
	})
	return answer, err
}

// APIVersion returns the version in which a kind's copies are written.
func (c *Cluster) APIVersion(key kube.Key) string {
	if key.Resource.Group == "" {
		return "v1"
	}
	mapping, _ := c.feed(key.Resource).Mapping()
	return mapping.Resource.GroupVersion().String()
}

// Read gets the whole copy from the cluster itself. It is nil only when the
// cluster says that there is no such object, and Occupied when it is not ours.
func (c *Cluster) Read(ctx context.Context, key kube.Key) (*kube.Object, error) {
	object, err := c.send(ctx, "read", key, func(ref kube.Ref) (*kube.Object, error) {
		return kube.Get[kube.Object](ctx, c.config.Client, ref)
	})
	switch {
	case retry.Classify(err) == retry.NotFound:
		return nil, nil // The object is missing, or its whole namespace is.
	case err != nil:
		return nil, err
	case c.owns(key, object):
		return object, nil
	}
	// Somebody may have put another object's stamp on it. Its label and field manager still tell, and the next apply mends it.
	if delete(object.Annotations, workload.AnnotationSource); !c.owns(key, object) && !c.clusterMade(key) {
		return nil, Occupied{Key: key}
	}
	return object, nil
}

// clusterMade is true for the objects that the cluster puts in our namespaces and that a source may stand for:
// the default account, and the Endpoints that are left of a Service which no longer has a selector.
func (c *Cluster) clusterMade(key kube.Key) bool {
	if key.Resource == kube.Endpoints {
		service, _ := c.Copy(key.Sibling(kube.Services, key.Name))
		return service != nil && !translate.SelectsPods(service)
	}
	return key.Resource == kube.ServiceAccounts && key.Name == "default"
}

// Apply writes a body from translate.Desired, which pins it to one object or to none.
func (c *Cluster) Apply(ctx context.Context, key kube.Key, body kube.Map) (*kube.Object, error) {
	applied, err := c.send(ctx, "write", key, func(ref kube.Ref) (*kube.Object, error) {
		return kube.Apply(ctx, c.config.Client, ref, body)
	})
	if retry.Classify(err) == retry.NotFound {
		c.namespaces.feed.Relist() // An apply can miss nothing but its namespace.
	}
	return applied, err
}

// Annotate sets one annotation on this very copy.
func (c *Cluster) Annotate(ctx context.Context, key kube.Key, copied *kube.Object, name, value string) error {
	_, err := c.send(ctx, "write", key, func(ref kube.Ref) (*kube.Object, error) {
		return kube.Patch[kube.Object](ctx, c.config.Client, ref, kube.Map{
			"metadata": kube.Map{"uid": copied.UID, "annotations": kube.Map{name: value}},
		})
	})
	return err
}

// Delete removes this very copy, which came from Copy or Read.
//
// Deprecated: the syncer deletes a copy only on a decision, in internal/fate.
func (c *Cluster) Delete(ctx context.Context, key kube.Key, copied *kube.Object) error {
	_, err := c.send(ctx, "delete", key, func(ref kube.Ref) (*kube.Object, error) {
		return nil, kube.Delete(ctx, c.config.Client, ref, copied.UID)
	})
	if retry.Classify(err) == retry.NotFound {
		return nil
	}
	return err
}
