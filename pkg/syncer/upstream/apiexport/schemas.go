package apiexport

import (
	"slices"
	"sync"
	"unique"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
)

// boundSchemas knows the schemas that tenants have bound. kcp prunes a wildcard
// list or watch by the schema of some binding as it was when the request
// began, and bindings follow the export only after some seconds.
type boundSchemas struct {
	mu        sync.Mutex
	byBinding map[kube.Key][]unique.Handle[boundSchema]
	// bindings counts those of each schema, so that a change to one need not look at the others.
	bindings map[unique.Handle[boundSchema]]int
}

type boundSchema struct {
	Group    string `json:"group"`
	Resource string `json:"resource"`
	Schema   struct {
		UID string `json:"UID"`
	} `json:"schema"`
}

func newBoundSchemas() *boundSchemas {
	return &boundSchemas{byBinding: map[kube.Key][]unique.Handle[boundSchema]{}, bindings: map[unique.Handle[boundSchema]]int{}}
}

// update takes a binding as the cache has it now, which is nil if it is gone.
func (b *boundSchemas) update(key kube.Key, binding *kube.Object) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, bound := range b.byBinding[key] {
		if b.bindings[bound]--; b.bindings[bound] == 0 {
			delete(b.bindings, bound)
		}
	}
	delete(b.byBinding, key)
	if binding == nil {
		return
	}
	for _, bound := range kube.Field[struct {
		Resources []boundSchema `json:"boundResources"`
	}](binding, "status").Resources {
		handle := unique.Make(bound)
		b.byBinding[key] = append(b.byBinding[key], handle)
		b.bindings[handle]++
	}
}

// byResource returns the UIDs of each resource's schemas, in order.
func (b *boundSchemas) byResource() map[schema.GroupResource][]string {
	b.mu.Lock()
	defer b.mu.Unlock()
	uids := map[schema.GroupResource][]string{}
	for handle := range b.bindings {
		bound := handle.Value()
		resource := schema.GroupResource{Group: bound.Group, Resource: bound.Resource}
		uids[resource] = append(uids[resource], bound.Schema.UID)
		slices.Sort(uids[resource])
	}
	return uids
}
