package gateway

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"slices"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/route"
)

// `kubectl top` asks for no metrics until discovery lists their API, so the gateway adds it to what kcp says.

var (
	discoveryPath = regexp.MustCompile(`^/clusters/[^/]+/apis(/metrics\.k8s\.io/v1beta1)?/?$`)
	metricsVerbs  = []string{"get", "list"}
)

// discoveryEdit returns nil for any other request. It changes the request so that kcp answers in a form that can be edited.
func discoveryEdit(r *http.Request) func(*http.Response) error {
	match := discoveryPath.FindStringSubmatch(r.URL.Path)
	if match == nil || r.Method != http.MethodGet {
		return nil
	}
	r.Header.Del("Accept-Encoding")
	r.Header.Del("If-None-Match")
	return func(answer *http.Response) error {
		switch {
		case match[1] != "" && answer.StatusCode == http.StatusNotFound:
			answer.Header.Set("Content-Type", "application/json")
			return replaceBody(answer, func([]byte) ([]byte, error) { return json.Marshal(metricsResources()) })
		case match[1] == "" && answer.StatusCode == http.StatusOK:
			return replaceBody(answer, withMetricsGroup)
		}
		return nil
	}
}

func replaceBody(answer *http.Response, edit func([]byte) ([]byte, error)) error {
	defer answer.Body.Close()
	data, err := io.ReadAll(io.LimitReader(answer.Body, maxList+1))
	if err == nil {
		data, err = edit(data)
	}
	answer.Header.Del("Content-Length")
	answer.Header.Del("Etag")
	answer.StatusCode, answer.Body = http.StatusOK, io.NopCloser(bytes.NewReader(data))
	return err
}

func metricsResources() metav1.APIResourceList {
	return metav1.APIResourceList{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: route.PodMetrics.GroupVersion().String(),
		APIResources: []metav1.APIResource{{Name: route.PodMetrics.Resource, Kind: "PodMetrics", Namespaced: true, Verbs: metricsVerbs}},
	}
}

// withMetricsGroup knows both forms of discovery, in JSON. It leaves anything else as it is.
func withMetricsGroup(document []byte) ([]byte, error) {
	name, version := route.PodMetrics.Group, route.PodMetrics.Version
	var plain metav1.APIGroupList
	var aggregated apidiscoveryv2.APIGroupDiscoveryList
	switch {
	case json.Unmarshal(document, &plain) == nil && plain.Kind == "APIGroupList" &&
		!slices.ContainsFunc(plain.Groups, func(g metav1.APIGroup) bool { return g.Name == name }):
		only := metav1.GroupVersionForDiscovery{GroupVersion: name + "/" + version, Version: version}
		plain.Groups = append(plain.Groups, metav1.APIGroup{Name: name, Versions: []metav1.GroupVersionForDiscovery{only}, PreferredVersion: only})
		return json.Marshal(plain)
	case json.Unmarshal(document, &aggregated) == nil && aggregated.Kind == "APIGroupDiscoveryList" &&
		!slices.ContainsFunc(aggregated.Items, func(g apidiscoveryv2.APIGroupDiscovery) bool { return g.Name == name }):
		aggregated.Items = append(aggregated.Items, apidiscoveryv2.APIGroupDiscovery{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Versions: []apidiscoveryv2.APIVersionDiscovery{{
				Version: version, Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent,
				Resources: []apidiscoveryv2.APIResourceDiscovery{{
					Resource: route.PodMetrics.Resource, Scope: apidiscoveryv2.ScopeNamespace, Verbs: metricsVerbs,
					ResponseKind: &metav1.GroupVersionKind{Group: name, Version: version, Kind: "PodMetrics"},
				}},
			}},
		})
		return json.Marshal(aggregated)
	}
	return document, nil
}
