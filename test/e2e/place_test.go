//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/jsonpath"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/test/framework"
)

// place is one namespace on one side, or with none its cluster-scoped objects.
type place struct {
	t         *testing.T
	client    *framework.Client
	namespace string
}

// up and down are the two sides of the first tenant's namespace.
func (s *scene) up(namespace string) place   { return place{s.t, s.tenant.Client, namespace} }
func (s *scene) down(namespace string) place { return s.downOf(s.tenant, namespace) }

func (s *scene) downOf(tenant *framework.Workspace, namespace string) place {
	if namespace != "" {
		namespace = s.target.DownstreamNamespace(tenant, namespace)
	}
	return place{s.t, s.target.Cluster.Client, namespace}
}

func (p place) api(resource schema.GroupVersionResource) dynamic.ResourceInterface {
	return p.client.Dynamic.Resource(resource).Namespace(p.namespace)
}

// create takes one object as YAML. It is much quicker than kubectl.
func (p place) create(resource schema.GroupVersionResource, manifest string) *unstructured.Unstructured {
	p.t.Helper()
	data, err := yaml.YAMLToJSON([]byte(manifest))
	framework.Must(p.t, err)
	object := &unstructured.Unstructured{}
	framework.Must(p.t, object.UnmarshalJSON(data))
	object, err = p.api(resource).Create(p.t.Context(), object, metav1.CreateOptions{})
	framework.Must(p.t, err)
	return object
}

// patch takes a JSON merge patch.
func (p place) patch(resource schema.GroupVersionResource, name, patch string, subresource ...string) {
	p.t.Helper()
	_, err := p.api(resource).Patch(p.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	framework.Must(p.t, err)
}

func (p place) delete(resource schema.GroupVersionResource, name string) {
	p.t.Helper()
	background := metav1.DeletePropagationBackground
	framework.Must(p.t, p.api(resource).Delete(p.t.Context(), name, metav1.DeleteOptions{PropagationPolicy: &background}))
}

func (p place) get(resource schema.GroupVersionResource, name string) *unstructured.Unstructured {
	p.t.Helper()
	object, err := p.api(resource).Get(p.t.Context(), name, metav1.GetOptions{})
	framework.Must(p.t, err)
	return object
}

func (p place) list(resource schema.GroupVersionResource) []unstructured.Unstructured {
	p.t.Helper()
	list, err := p.api(resource).List(p.t.Context(), metav1.ListOptions{})
	framework.Must(p.t, err)
	return list.Items
}

// field evaluates a JSONPath such as {.spec.replicas}. A missing field is "".
func (p place) field(resource schema.GroupVersionResource, name, path string) (string, error) {
	object, err := p.api(resource).Get(p.t.Context(), name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return fieldOf(object, path)
}

func fieldOf(object *unstructured.Unstructured, path string) (string, error) {
	query := jsonpath.New("").AllowMissingKeys(true)
	if err := query.Parse(path); err != nil {
		return "", err
	}
	var out strings.Builder
	err := query.Execute(&out, object.Object)
	return out.String(), err
}

// has returns a check that a field has a value.
func (p place) has(resource schema.GroupVersionResource, name, path, want string) func() error {
	return func() error {
		got, err := p.field(resource, name, path)
		if err == nil && got != want {
			err = fmt.Errorf("%s of %s %s is %q, want %q", path, resource.Resource, name, got, want)
		}
		return err
	}
}

func (p place) require(resource schema.GroupVersionResource, name, path, want string) {
	p.t.Helper()
	framework.Must(p.t, p.has(resource, name, path, want)())
}

func (p place) await(resource schema.GroupVersionResource, name, path, want string) {
	p.t.Helper()
	framework.Eventually(p.t, "the field has its value", p.has(resource, name, path, want))
}

// awaitText waits until a field contains some text, and returns the field.
func (p place) awaitText(resource schema.GroupVersionResource, name, path, text string) (got string) {
	p.t.Helper()
	framework.Eventually(p.t, fmt.Sprintf("%s of %s contains %q", path, name, text), func() (err error) {
		if got, err = p.field(resource, name, path); err == nil && !strings.Contains(got, text) {
			err = fmt.Errorf("it is %q", got)
		}
		return err
	})
	return got
}

// awaitObject waits until an object exists.
func (p place) awaitObject(resource schema.GroupVersionResource, name string) (object *unstructured.Unstructured) {
	p.t.Helper()
	framework.Eventually(p.t, resource.Resource+" "+name+" exists", func() (err error) {
		object, err = p.api(resource).Get(p.t.Context(), name, metav1.GetOptions{})
		return err
	})
	return object
}

// lacks returns a check that an object does not exist.
func (p place) lacks(resource schema.GroupVersionResource, name string) func() error {
	return func() error {
		object, err := p.api(resource).Get(p.t.Context(), name, metav1.GetOptions{})
		if err == nil {
			return fmt.Errorf("%s %s exists, with finalizers %v", resource.Resource, name, object.GetFinalizers())
		} else if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	}
}

func (p place) awaitGone(resource schema.GroupVersionResource, name string) {
	p.t.Helper()
	framework.Eventually(p.t, "it is gone", p.lacks(resource, name))
}

// awaitCount waits until that many objects have names with the prefix and, if a path is given, that value there.
func (p place) awaitCount(resource schema.GroupVersionResource, prefix string, want int, pathAndValue ...string) {
	p.t.Helper()
	framework.Eventually(p.t, fmt.Sprintf("there are %d %s %v", want, resource.Resource, pathAndValue), func() error {
		matching := slices.DeleteFunc(p.list(resource), func(object unstructured.Unstructured) bool {
			if len(pathAndValue) > 0 {
				if got, _ := fieldOf(&object, pathAndValue[0]); got != pathAndValue[1] {
					return true
				}
			}
			return !strings.HasPrefix(object.GetName(), prefix)
		})
		if len(matching) != want {
			return fmt.Errorf("there are %d", len(matching))
		}
		return nil
	})
}

// uids returns the UID of every object of these kinds that is not being deleted.
func (p place) uids(resources ...schema.GroupVersionResource) map[string]types.UID {
	p.t.Helper()
	uids := map[string]types.UID{}
	for _, resource := range resources {
		for _, object := range p.list(resource) {
			if object.GetDeletionTimestamp() == nil {
				uids[resource.Resource+"/"+object.GetName()] = object.GetUID()
			}
		}
	}
	return uids
}

// requireSame fails unless every object in an earlier result of uids is still there.
func (p place) requireSame(before map[string]types.UID, resources ...schema.GroupVersionResource) {
	p.t.Helper()
	after := p.uids(resources...)
	for name, uid := range before {
		if after[name] != uid {
			p.t.Errorf("%s had UID %s and now has %q", name, uid, after[name])
		}
	}
}
