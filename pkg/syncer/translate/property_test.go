package translate

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// fieldNames are those that the translation looks at, so that random values reach it in every wrong shape.
var fieldNames = strings.Fields(`spec template metadata labels annotations containers initContainers env valueFrom fieldRef fieldPath name volumes
	projected sources serviceAccountToken secret configMap downwardAPI items affinity topologyKey namespaces namespaceSelector matchLabels
	dnsConfig searches nameservers options ports nodePort replicas strategy tls automountServiceAccountToken serviceAccountName imagePullSecrets`)

func drawValue(t *rapid.T, depth int, nulls bool) any {
	switch kind := rapid.IntRange(0, 6).Draw(t, "kind"); {
	case kind >= 4 && depth > 0:
		return drawMap(t, depth-1, nulls)
	case kind == 3 && depth > 0:
		return []any{drawValue(t, depth-1, nulls), drawMap(t, depth-1, nulls)}
	case kind == 2 && nulls:
		return nil
	case kind == 1:
		return rapid.Int64().Draw(t, "number")
	}
	return rapid.SampledFrom([]any{"", "metadata.namespace", "kube-root-ca.crt", true, false}).Draw(t, "scalar")
}

func drawMap(t *rapid.T, depth int, nulls bool) kube.Map {
	m := kube.Map{}
	for range rapid.IntRange(0, 5).Draw(t, "fields") {
		m[rapid.SampledFrom(fieldNames).Draw(t, "field")] = drawValue(t, depth, nulls)
	}
	return m
}

// drawWorkload returns any kind that runs pods, with a pod spec of any shape.
func drawWorkload(t *rapid.T) Input {
	resources := slices.SortedFunc(maps.Keys(podPaths), func(a, b schema.GroupResource) int { return strings.Compare(a.String(), b.String()) })
	resource, source := rapid.SampledFrom(resources).Draw(t, "resource"), kube.Map{}
	spec := drawMap(t, 3, true)
	if rapid.Bool().Draw(t, "asks for a token") {
		spec["automountServiceAccountToken"], spec["serviceAccountName"] = true, "admin"
		appendItem(spec, "volumes", kube.Map{"projected": kube.Map{"sources": []any{kube.Map{"serviceAccountToken": drawValue(t, 1, true)}}}})
	}
	ensureChild(source, podPaths[resource]...)["spec"] = spec
	in := input(resource, toObject(t, source))
	in.Env.Nameserver, in.Settings.RecordTemplates = "10.0.0.53", true
	return in
}

func TestNoPodSpecGetsTheClustersToken(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := drawWorkload(t)
		specPath := append(slices.Clone(podPaths[in.Key.Resource]), "spec")
		// Leaving these fields to the cluster must not be a way round.
		ignored := strings.Join(specPath, ".") + rapid.SampledFrom([]string{"", ".automountServiceAccountToken", ".volumes", ".serviceAccountName"}).Draw(t, "ignored")
		in.Source.Annotations = map[string]string{workload.AnnotationIgnoreFields: ignored}
		d := desired(t, in)
		for _, body := range []kube.Map{d.Create(), d.Update(toObject(t, d.Create()))} {
			spec := child(body, specPath...)
			asks := slices.ContainsFunc(projections(spec), func(source kube.Map) bool { return source["serviceAccountToken"] != nil })
			if asks || spec["automountServiceAccountToken"] != false || spec["serviceAccountName"] != nil {
				t.Fatalf("the copy has %v", spec)
			}
		}
	})
}

func TestTranslationIsRepeatableAndLeavesItsSourceAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := drawWorkload(t)
		before := in.Source.Content()
		first, second := desired(t, in), desired(t, in)
		if first.Hash() != second.Hash() || !reflect.DeepEqual(first.Create(), second.Create()) || !reflect.DeepEqual(before, in.Source.Content()) {
			t.Fatalf("two translations of %v differ", before)
		}
	})
}

func TestCustomResourcesPassUnchanged(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		spec := drawMap(t, 3, true)
		got := desired(t, input(schema.GroupResource{Group: "example.com", Resource: "widgets"}, toObject(t, kube.Map{"spec": spec}))).Create()["spec"]
		if !reflect.DeepEqual(got, spec) {
			t.Fatalf("%v became %v", spec, got)
		}
	})
}

func TestRenamingIsOneToOneAndAvoidsTheClustersNames(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		resource := rapid.SampledFrom([]schema.GroupResource{kube.ConfigMaps, kube.Secrets, kube.Services}).Draw(t, "resource")
		name := rapid.StringMatching(`(kcp-|kube-){0,3}(root-ca\.crt|default-token-|web)x?`).Draw(t, "name")
		copied := CopyName(resource, name)
		if SourceName(resource, copied) != name || resource == kube.ConfigMaps && copied == rootCA || resource == kube.Secrets && strings.HasPrefix(copied, "default-token-") {
			t.Fatalf("%s %q becomes %q and then %q", resource, name, copied, SourceName(resource, copied))
		}
	})
}

// applyMergePatch is RFC 7386.
func applyMergePatch(target, patch kube.Map) kube.Map {
	if target == nil {
		target = kube.Map{}
	}
	for name, value := range patch {
		if nested, ok := value.(kube.Map); ok {
			target[name] = applyMergePatch(child(target, name), nested)
		} else if target[name] = value; value == nil {
			delete(target, name)
		}
	}
	return target
}

func TestMergePatchLeadsToItsGoalAndThenIsEmpty(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		from, to := drawMap(t, 3, false), drawMap(t, 3, false)
		got := applyMergePatch(runtime.DeepCopyJSON(from), MergePatch(from, to))
		if !reflect.DeepEqual(got, to) || len(MergePatch(got, to)) > 0 {
			t.Fatalf("from %v, the patch gives %v and not %v", from, got, to)
		}
	})
}

func TestAnyIgnoreAnnotationIsUsedOrRefused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := []string{"spec", "metadata", "labels", "name", "namespace", "uid", "kind", ".", ".", ",", " ", "[*]", "[a=b]", `["`, `"]`, workload.LabelTarget, "\x00"}
		value := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 8).Draw(t, "pieces"), "")
		source := toObject(t, kube.Map{"kind": "Service", "spec": drawMap(t, 2, true)})
		source.Annotations = map[string]string{workload.AnnotationIgnoreFields: value}
		d, err := Copy(input(kube.Services, source))
		if errors.As(err, new(Refusal)) {
			return
		}
		updated := toObject(t, d.Update(object(t, `{metadata: {uid: live}}`)))
		if updated.Kind != "Service" || updated.UID != "live" || updated.Labels[workload.LabelTarget] != "key" || !Owned("key", kube.Services, updated) {
			t.Fatalf("%q took the copy's identity: %+v", value, updated.ObjectMeta)
		}
	})
}

func TestMirrorOfAnyPodSettlesAfterOneWrite(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := drawWorkload(t)
		pod := toObject(t, kube.Map{"spec": drawMap(t, 3, true), "status": drawMap(t, 3, true)})
		m := Mirror{TargetKey: "key", Key: keyOf(kube.Pods), Real: pod, SourceKey: in.Key, Source: in.Source}
		stored := kube.Map{"spec": drawMap(t, 2, false)}
		stored = applyMergePatch(stored, m.Patch(toObject(t, stored)))
		stored["status"] = applyMergePatch(nil, m.StatusPatch(toObject(t, stored)))
		if patch, status := m.Patch(toObject(t, stored)), m.StatusPatch(toObject(t, stored)); len(patch)+len(status) > 0 {
			t.Fatalf("it would be patched again, with %v and %v", patch, status)
		}
	})
}
