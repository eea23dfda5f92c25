package translate

import (
	"encoding/json"
	"flag"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// TestMain fixes the seed, so that every run tries the same cases. The flags still override it.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// failer is what testing.T and rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func parse(t failer, text string) (m kube.Map) {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err == nil {
		err = kjson.Unmarshal(data, &m)
	}
	if err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return m
}

func toObject(t failer, m kube.Map) *kube.Object {
	t.Helper()
	data, err := json.Marshal(m)
	if err != nil {
		t.Fatalf("%v", err)
	}
	o, err := kube.Decode(data)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return o
}

func object(t failer, text string) *kube.Object {
	t.Helper()
	return toObject(t, parse(t, text))
}

func keyOf(resource schema.GroupResource) kube.Key {
	return kube.Key{Resource: resource, Cluster: "ws", Namespace: "shop", Name: "web"}
}

func input(resource schema.GroupResource, source *kube.Object) Input {
	return Input{
		Settings: Settings{Target: workload.Identity{Cluster: "loc", Name: "west", UID: "u"}, TargetKey: "key", ServerHost: "kcp.example.com", ServerPort: "443"},
		Key:      keyOf(resource), Source: source, APIVersion: "v1", Namespace: func(name string) string { return "kcp-" + name },
		Env: PodEnv{TokenSecret: "default-token-x", Automount: true},
	}
}

func desired(t failer, in Input) *Desired {
	t.Helper()
	d, err := Copy(in)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return d
}

func requireEqual(t failer, got kube.Map, want string) {
	t.Helper()
	if diff := cmp.Diff(parse(t, want), got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}
