package manifests

import (
	"bytes"
	"slices"
	"testing"

	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestManifestKeepsValuesAsText(t *testing.T) {
	target := workload.Identity{Cluster: "1qfugs714hb9wy2s", Name: "west", UID: "8f597d08-4a75-44e7-847a-fd87c05fbe19"}
	config := Config{Target: target, Namespace: "123", Image: "no", Replicas: 2, Args: []string{"--x=a\n---\nkind: Pod"}, Kubeconfig: []byte("---\n")}
	data, err := renderManifest(config)
	if err != nil {
		t.Fatal(err)
	}
	m, err := parseManifest(data)
	if err != nil {
		t.Fatal(err)
	}
	container := m.deployment.Spec.Template.Spec.Containers[0]
	if m.deployment.Namespace != "123" || container.Image != "no" || !slices.Contains(container.Args, config.Args[0]) {
		t.Errorf("the Deployment is in %q and runs %+v", m.deployment.Namespace, container)
	}
	if m.deployment.Name != "kcp-syncer-west-xptjrvsn" || m.role.Name != "kcp-dns-west-xptjrvsn" || *m.deployment.Spec.Replicas != 2 {
		t.Errorf("the Deployment is %s with %d replicas, and the Role %s", m.deployment.Name, *m.deployment.Spec.Replicas, m.role.Name)
	}
}

func TestManifestSuitsItsReplicasAndNamespace(t *testing.T) {
	target := workload.Identity{Cluster: "1qfugs714hb9wy2s", Name: "west", UID: "1"}
	texts := []string{"kind: PodDisruptionBudget", "/readyz?scope=election", "enforce: restricted", "type: Recreate"}
	for name, test := range map[string]struct {
		config Config
		want   []string
	}{
		"two":                {Config{Replicas: 2, Namespace: target.SyncerID()}, texts[:3]},
		"a chosen namespace": {Config{Replicas: 3, Namespace: "kube-system"}, texts[:2]},
		"none":               {Config{Namespace: target.SyncerID()}, texts[2:3]},
		"election off":       {Config{Replicas: 1, Namespace: target.SyncerID(), Args: []string{"--leader-elect=false"}}, texts[2:]},
	} {
		test.config.Target = target
		data, err := renderManifest(test.config)
		got := slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return !bytes.Contains(data, []byte(text)) })
		if err != nil || !slices.Equal(got, test.want) {
			t.Errorf("%s: the manifest has %q, want %q: %v", name, got, test.want, err)
		}
	}
}
