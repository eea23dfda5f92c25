package export

import (
	"regexp"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// conflicts are the exported kinds of which some tenant has a CRD of their own. kcp binds an export's
// kinds in order and can stop at such a one, so they go last. None is forgotten, or two would take turns for ever.
type conflicts struct {
	mu        sync.Mutex
	resources map[schema.GroupResource]bool
}

var conflictingCRD = regexp.MustCompile(`naming conflict with CustomResourceDefinition "([^"]+)"`)

// note reports whether a tenant's APIBinding tells of a new one.
func (c *conflicts) note(binding *kube.Object) (added bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, condition := range kube.Field[struct {
		Conditions []workload.Condition `json:"conditions"`
	}](binding, "status").Conditions {
		if match := conflictingCRD.FindStringSubmatch(condition.Message); match != nil && !c.resources[schema.ParseGroupResource(match[1])] {
			c.resources[schema.ParseGroupResource(match[1])], added = true, true
		}
	}
	return added
}

func (c *conflicts) putLast(resources []exportedResource) []exportedResource {
	c.mu.Lock()
	defer c.mu.Unlock()
	byConflict := map[bool][]exportedResource{}
	for _, resource := range resources {
		conflict := c.resources[schemaResource(resource.Schema)]
		byConflict[conflict] = append(byConflict[conflict], resource)
	}
	return slices.Concat(byConflict[false], byConflict[true])
}

func sameOrder(a, b []exportedResource) bool {
	return slices.EqualFunc(a, b, func(x, y exportedResource) bool { return x.Schema == y.Schema })
}
