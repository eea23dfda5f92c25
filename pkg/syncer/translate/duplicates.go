package translate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// FoldRepeats rewrites an object whose containers list a variable or a port twice. Kubernetes takes that, and kcp's schemas cannot.
// It returns the value for workload.AnnotationPortAliases on the pod, which it has set itself on a template.
func FoldRepeats(resource schema.GroupResource, content kube.Map) (aliases string) {
	if !RunsPods(resource) {
		return ""
	}
	pod, lost := child(content, podPaths[resource]...), kube.Map{}
	for _, container := range containers(child(pod, "spec")) {
		foldEnv(container)
		maps.Copy(lost, foldPorts(container))
	}
	if len(lost) == 0 {
		return ""
	}
	if resource != kube.Pods {
		ensureChild(pod, "metadata", "annotations")[workload.AnnotationPortAliases] = encode(lost)
	}
	return encode(lost)
}

// foldEnv keeps the last of each name. An earlier one that a later value refers to stays, under another name.
func foldEnv(container kube.Map) {
	all := items(container, "env")
	var kept []any
	for i, variable := range all {
		name := text(variable, "name")
		next := slices.IndexFunc(all[i+1:], func(later kube.Map) bool { return text(later, "name") == name })
		alias, needed := fmt.Sprint(name, "_SHADOWED_", i), next < 0
		for _, later := range all[i+1 : i+2+next] {
			if value := text(later, "value"); strings.Contains(value, "$("+name+")") {
				later["value"], variable["name"], needed = strings.ReplaceAll(value, "$("+name+")", "$("+alias+")"), alias, true
			}
		}
		if needed {
			kept = append(kept, variable)
		}
	}
	if len(all) > 0 {
		container["env"] = kept
	}
}

// foldPorts keeps the first of each number, and returns the numbers of the names that are lost. Its own probes get those.
func foldPorts(container kube.Map) (lost kube.Map) {
	lost, seen := kube.Map{}, map[string]bool{}
	var kept []any
	for _, port := range items(container, "ports") {
		id := fmt.Sprint(port["containerPort"], cmp.Or(text(port, "protocol"), "TCP"))
		if !seen[id] {
			kept, seen[id] = append(kept, port), true
		} else if name := text(port, "name"); name != "" {
			lost[name] = port["containerPort"]
		}
	}
	if len(kept) < len(list(container, "ports")) {
		container["ports"] = kept
		walk(container, func(action kube.Map) { numberPort(action, "port", lost) })
	}
	return lost
}

func numberPort(holder kube.Map, field string, numbers kube.Map) {
	if number := numbers[text(holder, field)]; number != nil {
		holder[field] = number
	}
}

// Template is the pod template of a source.
type Template struct{ content kube.Map }

// TemplateOf is for a source whose kind RunsPods.
func TemplateOf(resource schema.GroupResource, source *kube.Object) Template {
	return Template{child(withEntries(source.Content("status"), source), podPaths[resource]...)}
}

// Ports returns those of all its containers.
func (t Template) Ports() (ports []corev1.ContainerPort) {
	for _, container := range containers(child(t.content, "spec")) {
		for _, given := range items(container, "ports") {
			var port corev1.ContainerPort
			if runtime.DefaultUnstructuredConverter.FromUnstructured(given, &port) == nil {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// LosesPortNames reports whether the Services that select its pods must name some port by its number.
func (t Template) LosesPortNames() bool { return len(t.lostPorts()) > 0 }

func (t Template) lostPorts() (lost kube.Map) {
	_ = kjson.Unmarshal([]byte(text(child(t.content, "metadata", "annotations"), workload.AnnotationPortAliases)), &lost) // Most have none.
	return lost
}

// numberLostPorts gives a Service the numbers of the target ports whose names foldPorts has taken from its pods.
func numberLostPorts(in Input, spec kube.Map) {
	named := slices.ContainsFunc(items(spec, "ports"), func(port kube.Map) bool { return text(port, "targetPort") != "" })
	if !named || in.Templates == nil {
		return
	}
	for _, template := range in.Templates() {
		if selects(child(spec, "selector"), child(template.content, "metadata", "labels")) {
			for _, port := range items(spec, "ports") {
				numberPort(port, "targetPort", template.lostPorts())
			}
		}
	}
}

// NumbersPorts reports whether a Service's copy has a number for some target port that its source names.
func NumbersPorts(source, copied *kube.Object) bool {
	named := func(service *kube.Object) int {
		return len(slices.DeleteFunc(items(kube.Field[kube.Map](service, "spec"), "ports"), func(port kube.Map) bool { return text(port, "targetPort") == "" }))
	}
	return named(copied) < named(source)
}

func selects(selector, podLabels kube.Map) bool {
	return len(selector) > 0 && within(selector, podLabels)
}
