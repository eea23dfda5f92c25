package isolation

import (
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// TestMain fixes the seed, so that every run tries the same cases. The flags still override it.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func TestOptionsAreTakenAsPeopleTypeThem(t *testing.T) {
	s, err := Options{
		PodSecurity: " Restricted\r", Labels: []string{"\ufeffa = b, c=", "d=e"}, Quota: []string{"memory=1024Mi"}, IngressCIDRs: []string{"10.1.2.3/16, Public"},
	}.Parse()
	if err != nil {
		t.Fatal(err)
	}
	if want := (map[string]string{enforceLabel: "restricted", "a": "b", "c": "", "d": "e"}); !maps.Equal(s.Labels(), want) {
		t.Errorf("the labels are %v", s.Labels())
	}
	// Only the form in which the cluster stores a value compares equal to it.
	if hard := s.quotaSpec()["hard"].(kube.Map); hard["memory"] != "1Gi" || !slices.Equal(s.cidrs, []string{"10.1.0.0/16", public}) {
		t.Errorf("the quota is %v, and the ranges are %v", hard, s.cidrs)
	}
}

func TestEveryBadOptionIsNamed(t *testing.T) {
	_, err := Options{
		PodSecurity: "strict", Labels: []string{"bare", "a=b/c", workload.LabelTenant + "=x", enforceLabel + "=privileged"},
		Quota: []string{"pods=many", "cpu=-1", "=1"}, IngressNamespaces: []string{"a in"}, IngressCIDRs: []string{"10.0.0.1"},
	}.Parse()
	for _, want := range []string{
		`--pod-security "strict"`, `"bare" must be KEY=VALUE`, `"a=b/c"`, "identifies the namespace", "use --pod-security",
		`"pods=many"`, `"cpu=-1"`, `"=1"`, `--ingress-namespaces "a in"`, `--ingress-cidrs: "10.0.0.1"`,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s is not in: %v", want, err)
		}
	}
}

func TestNoSelectorLetsAnotherWorkspaceIn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		options := DefaultOptions()
		options.IngressNamespaces = rapid.SliceOfN(rapid.SampledFrom([]string{"", "none", "a=b", "!a", "a in (b)", workload.LabelTenant, workload.LabelTenant + "=other"}), 0, 3).Draw(t, "selectors")
		s, err := options.Parse()
		if err != nil {
			t.Fatal(err)
		}
		var spec networkingv1.NetworkPolicySpec
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(s.basePolicy(network{tenantID: "own"}), &spec); err != nil {
			t.Fatal(err)
		}
		tenant := rapid.SampledFrom([]string{"own", "other"}).Draw(t, "tenant")
		namespace := labels.Set{workload.LabelTenant: tenant, rapid.SampledFrom([]string{"a", "z"}).Draw(t, "label"): "b"}
		admitted := slices.ContainsFunc(spec.Ingress[0].From, func(peer networkingv1.NetworkPolicyPeer) bool {
			selector, err := metav1.LabelSelectorAsSelector(peer.NamespaceSelector)
			return err == nil && selector.Matches(namespace)
		})
		if admitted != (tenant == "own") {
			t.Fatalf("%v is admitted: %v", namespace, admitted)
		}
	})
}

func TestNamespaceLabelsConvergeAndSpareOthers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		namespace := &kube.Object{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"by": "hand", workload.LabelTenant: "old"}, Annotations: map[string]string{}}}
		for range 3 {
			s, _ := Options{PodSecurity: "baseline", Labels: rapid.SliceOfN(rapid.SampledFrom([]string{"a=1", "a=", "b=1"}), 0, 2).Draw(t, "labels")}.Parse()
			want := map[string]string{"by": "hand"}
			isolated := rapid.SampledFrom([]string{"true", "false", "", "ture"}).Draw(t, "isolated")
			switch namespace.Annotations[workload.AnnotationIsolated] = isolated; isolated {
			case "true":
				maps.Copy(want, s.Labels())
			case "", "ture": // Only a plain no takes labels away.
				want = maps.Clone(namespace.Labels)
			}
			want[workload.LabelTenant], want[workload.LabelWorkspace], want[workload.LabelNamespace] = "new", "ws", "shop"
			key := kube.Key{Resource: kube.Namespaces, Cluster: "ws", Name: "shop"}
			labelPatch, annotationPatch := s.namespacePatch(namespace, key, "new")
			applyPatch(namespace.Labels, labelPatch)
			applyPatch(namespace.Annotations, annotationPatch)
			if labelPatch, annotationPatch = s.namespacePatch(namespace, key, "new"); !maps.Equal(namespace.Labels, want) || len(labelPatch)+len(annotationPatch) > 0 {
				t.Fatalf("the labels are %v, want %v; left to do: %v %v", namespace.Labels, want, labelPatch, annotationPatch)
			}
		}
	})
}

func applyPatch(entries map[string]string, patch kube.Map) {
	for key, value := range patch {
		if text, set := value.(string); set {
			entries[key] = text
		} else {
			delete(entries, key)
		}
	}
}
