package translate

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
)

// NamespaceFields says where objects name namespaces, beyond the places that are built in. Its zero value adds none.
type NamespaceFields struct {
	fields []namespaceField
	// Shared are namespaces of the cluster that such fields may name, such as that of a Gateway for all.
	Shared []string
}

type namespaceField struct {
	resource schema.GroupResource
	path     path
	form     *regexp.Regexp
}

// The forms of a value. In each, the second group is the namespace.
var (
	plainName     = regexp.MustCompile(`^(\s*)(\S+)(\s*)$`)
	qualifiedName = regexp.MustCompile(`^(\s*)([^/]+)(/.*)$`)
	serviceURL    = regexp.MustCompile(`(?i)^(\s*\w+://[^./]+\.)([^./]+)(\.svc\b.*)$`)
)

const qualifiedSuffix = "/NAME"

// ParseNamespaceFields reads items such as widgets.example.com:spec.backends[*].namespace. A path that ends in /NAME is of NAMESPACE/NAME values.
func ParseNamespaceFields(texts []string) (parsed NamespaceFields, err error) {
	for _, text := range texts {
		resource, fieldPath, _ := strings.Cut(strings.TrimSpace(text), ":")
		field := namespaceField{resource: schema.ParseGroupResource(strings.ToLower(resource)), form: plainName}
		if rest, qualified := strings.CutSuffix(fieldPath, qualifiedSuffix); qualified {
			fieldPath, field.form = rest, qualifiedName
		}
		var rest string
		if field.path, rest = parsePath(fieldPath); field.resource.Resource == "" || len(field.path) == 0 || rest != "" || !field.path.changeable() {
			err = errors.Join(err, fmt.Errorf("%q must be RESOURCE:FIELD, such as widgets.example.com:spec.backends[*].namespace", text))
		}
		parsed.fields = append(parsed.fields, field)
	}
	return parsed, err
}

// Cover reports whether any of the fields is one of that kind.
func (n NamespaceFields) Cover(resource schema.GroupResource) bool {
	return slices.ContainsFunc(n.fields, func(field namespaceField) bool { return field.resource == resource })
}

const gatewayGroup = "gateway.networking.k8s.io"

var builtinNamespaceFields = slices.Concat(
	ingressAnnotations(qualifiedName,
		"nginx.ingress.kubernetes.io/auth-tls-secret", "nginx.ingress.kubernetes.io/auth-secret", "nginx.ingress.kubernetes.io/proxy-ssl-secret",
		"nginx.ingress.kubernetes.io/auth-proxy-set-headers", "nginx.ingress.kubernetes.io/custom-headers",
		"nginx.ingress.kubernetes.io/fastcgi-params-configmap", "haproxy.org/auth-secret", "haproxy.org/server-ca", "haproxy.org/server-crt",
		"haproxy-ingress.github.io/auth-secret", "haproxy-ingress.github.io/auth-tls-secret"),
	ingressAnnotations(serviceURL, "nginx.ingress.kubernetes.io/auth-url", "nginx.ingress.kubernetes.io/mirror-target"),
)

func ingressAnnotations(form *regexp.Regexp, keys ...string) (fields []namespaceField) {
	for _, key := range keys {
		fields = append(fields, namespaceField{resource: kube.Ingresses, form: form, path: path{{field: "metadata"}, {field: "annotations"}, {field: key}}})
	}
	return fields
}

// mapNamespaceFields points the namespaces that an object names at the workspace's own.
func mapNamespaceFields(in Input, object kube.Map) (err error) {
	var done []string // A field that is named twice is translated once.
	for _, field := range slices.Concat(builtinNamespaceFields, in.NamespaceFields.fields) {
		if field.resource != in.Key.Resource || in.Key.Resource.Group == gatewayGroup {
			continue
		}
		if id := fmt.Sprint(field.path); !slices.Contains(done, id) {
			field.path.each(object, func(holder kube.Map, name string) { err = cmp.Or(err, in.mapValues(holder, name, field.form)) })
			done = append(done, id)
		}
	}
	if in.Key.Resource.Group != gatewayGroup {
		return err
	}
	// Every reference of the Gateway API has a name or a kind beside its namespace.
	walk(object["spec"], func(reference kube.Map) {
		if reference["name"] != nil || reference["kind"] != nil {
			err = cmp.Or(err, in.mapValues(reference, "namespace", plainName))
		}
	})
	return cmp.Or(err, confineListeners(in, child(object, "spec")))
}

func (in Input) mapValues(holder kube.Map, field string, form *regexp.Regexp) (err error) {
	translate := func(value any) any {
		given, _ := value.(string)
		parts := form.FindStringSubmatch(given)
		if parts == nil || slices.Contains(in.NamespaceFields.Shared, parts[2]) {
			return value
		}
		name := strings.ToLower(parts[2])
		if in.CheckNamespace != nil {
			err = cmp.Or(err, in.CheckNamespace(name))
		}
		return parts[1] + in.Namespace(name) + parts[3]
	}
	for i, value := range list(holder, field) {
		list(holder, field)[i] = translate(value)
	}
	if value, set := holder[field]; set {
		holder[field] = translate(value)
	}
	return err
}

// confineListeners lets a Gateway take routes and listeners from its own workspace alone.
func confineListeners(in Input, spec kube.Map) error {
	rules := []kube.Map{child(spec, "allowedListeners", "namespaces")}
	for _, listener := range items(spec, "listeners") {
		rules = append(rules, child(listener, "allowedRoutes", "namespaces"))
	}
	for _, rule := range rules {
		from, given := text(rule, "from"), &metav1.LabelSelector{}
		if from != "All" && from != "Selector" {
			continue
		}
		if from == "Selector" {
			_ = runtime.DefaultUnstructuredConverter.FromUnstructured(child(rule, "selector"), given) // The schema has checked its shape.
		}
		scope := in.scope()
		selector, err := scope.Select(given)
		if err != nil {
			return Refusal(err.Error())
		}
		if selector == nil {
			selector = &metav1.LabelSelector{MatchLabels: map[string]string{"kubernetes.io/metadata.name": ""}} // No namespace is called that.
		}
		rule["from"] = "Selector"
		if rule["selector"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(selector); err != nil {
			return err
		}
	}
	return nil
}

// SelectsNamespaces reports whether a kind's copies depend on the names and labels of their workspace's namespaces.
func SelectsNamespaces(resource schema.GroupResource) bool {
	return resource == kube.NetworkPolicies || resource.Group == gatewayGroup
}
