package apiimporter

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// request is one name of a resource to import.
type request struct {
	text string
	// name is a plural, singular, kind or short name, in lower case.
	name  string
	group string
	// anyGroup is true when no group was given.
	anyGroup bool
}

func parseRequests(names []string) []request {
	var requests []request
	for text := range strings.SplitSeq(strings.Join(names, ","), ",") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		name, group, qualified := strings.Cut(strings.ToLower(text), ".")
		if group == "core" {
			group = ""
		}
		requests = append(requests, request{text: text, name: name, group: group, anyGroup: !qualified})
	}
	return requests
}

func exactRequest(resource schema.GroupResource) request {
	return request{text: resource.String(), name: resource.Resource, group: resource.Group}
}

func (r request) mayBeIn(group string) bool { return r.anyGroup || r.group == group }

func (r request) matches(resource metav1.APIResource) bool {
	if strings.Contains(resource.Name, "/") {
		return false
	}
	return r.name == resource.Name || r.name == resource.SingularName ||
		r.name == strings.ToLower(resource.Kind) || slices.Contains(resource.ShortNames, r.name)
}
