package translate

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// allocatedFields are the spec fields that a cluster fills in when a tenant does not.
var allocatedFields = map[schema.GroupResource][]string{
	kube.Services: {"clusterIP", "clusterIPs", "ipFamilies", "healthCheckNodePort"},
	kube.Claims:   {"volumeName", "storageClassName"},
	// Without the first, `kubectl logs job/NAME` picks any pod of the namespace. Without the second, Helm does not wait for it.
	kube.Jobs: {"selector", "completions"},
}

// allocated is the value of workload.AnnotationAllocated: what we wrote back to
// a source, as opposed to what its tenant asked for.
type allocated struct {
	Spec      kube.Map `json:"spec,omitempty"`
	NodePorts []int64  `json:"nodePorts,omitempty"`
}

func allocatedOf(source *kube.Object) allocated {
	var a allocated
	if kjson.Unmarshal([]byte(source.Annotations[workload.AnnotationAllocated]), &a) != nil {
		return allocated{}
	}
	return a
}

// removeFrom leaves what the tenant asked for. Allocated values never go down
// again: they would be wrong on a recreated copy or another cluster.
func (a allocated) removeFrom(spec kube.Map) {
	for name, value := range a.Spec {
		if reflect.DeepEqual(spec[name], value) {
			delete(spec, name)
		}
	}
	for _, port := range items(spec, "ports") {
		if number, ok := port["nodePort"].(int64); ok && slices.Contains(a.NodePorts, number) {
			delete(port, "nodePort")
		}
	}
}

// renew replaces these values in a source's spec by those of its copy's, and returns the annotation that records them.
func (a allocated) renew(resource schema.GroupResource, spec, live kube.Map) string {
	a.removeFrom(spec)
	record := allocated{Spec: kube.Map{}}
	for _, name := range allocatedFields[resource] {
		if spec[name] == nil && live[name] != nil {
			spec[name], record.Spec[name] = live[name], live[name]
		}
	}
	for _, port := range items(spec, "ports") {
		for _, livePort := range items(live, "ports") {
			if number, ok := livePort["nodePort"].(int64); ok && port["nodePort"] == nil && samePort(port, livePort) {
				port["nodePort"], record.NodePorts = number, append(record.NodePorts, number)
			}
		}
	}
	if len(record.Spec) == 0 && len(record.NodePorts) == 0 {
		return ""
	}
	data, _ := json.Marshal(record) // It was decoded from JSON.
	return string(data)
}

func samePort(a, b kube.Map) bool {
	return reflect.DeepEqual(a["port"], b["port"]) && cmp.Or(text(a, "protocol"), "TCP") == cmp.Or(text(b, "protocol"), "TCP")
}
