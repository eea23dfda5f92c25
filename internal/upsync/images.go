package upsync

import (
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// image is what a workspace should show of something in the cluster.
type image struct {
	kind                      string
	labels, annotations, spec kube.Map
	statusPatch               func(shown *kube.Object) kube.Map
}

// wantedPod shows what a mirror would on current kcp, so nothing that the cluster injects. It returns nil for no pod.
func (c *Controller) wantedPod(key kube.Key) (*image, error) {
	if !c.config.Children.Listed() || !c.config.Sources.Settled() {
		return nil, errUnlisted
	}
	real := c.config.Children.Get(key)
	if real == nil {
		return nil, nil
	}
	lineage, err := c.config.Children.Lineage(key, real)
	if err != nil {
		return nil, errUnlisted
	}
	if lineage == nil || lineage[len(lineage)-1].Loose {
		return nil, nil
	}
	root := lineage[len(lineage)-1]
	source, found := c.config.Sources.Get(root.Key)
	if !found || c.config.Upstream.State(source) != upstream.Active || !translate.MadeFrom(root.Object, source.Object) {
		return nil, nil
	}
	mirror := translate.Mirror{TargetKey: c.id.Key(), Key: key, Real: real, SourceKey: root.Key, Source: source.Object, Copy: root.Object, FixedSchemas: true}
	if top := lineage[len(lineage)-2]; top.Key.Resource == kube.ReplicaSets {
		mirror.ReplicaSet = top.Object
	}
	object := mirror.Object()
	metadata := object["metadata"].(kube.Map)
	pod := &image{
		kind: "Pod", labels: metadata["labels"].(kube.Map), annotations: metadata["annotations"].(kube.Map), spec: object["spec"].(kube.Map),
		statusPatch: mirror.StatusPatch,
	}
	pod.labels[c.stateLabel()] = state
	delete(pod.annotations, workload.AnnotationMirrorState) // kcp takes no edits of these.
	return pod, nil
}

func (c *Controller) stateLabel() string { return workload.LabelStatePrefix + c.id.Key() }

// workspaceOf returns "" for a volume that is not to be upsynced by this target. Only the cluster's operator can label one.
func (c *Controller) workspaceOf(volume *kube.Object) string {
	locator, err := workload.ParseLocator(volume.Annotations[workload.AnnotationLocator])
	if err != nil || volume.Labels[c.stateLabel()] != state || volume.Labels[workload.LabelTarget] != c.id.Key() ||
		locator.SyncTarget.Cluster != c.id.Cluster || locator.SyncTarget.Name != c.id.Name {
		return ""
	}
	return locator.Cluster
}

func (c *Controller) wantedVolume(key kube.Key) (*image, error) {
	if !c.volumes.Synced() {
		return nil, errUnlisted
	}
	real := c.volumes.Get("", "", key.Name)
	if real == nil || c.workspaceOf(real) != key.Cluster {
		return nil, nil
	}
	volume := &image{
		kind: "PersistentVolume", labels: without(real.Labels, workload.LabelTarget), annotations: without(real.Annotations, workload.AnnotationLocator),
		spec: kube.Field[kube.Map](real, "spec"),
		statusPatch: func(shown *kube.Object) kube.Map {
			return translate.MergePatch(kube.Field[kube.Map](shown, "status"), kube.Field[kube.Map](real, "status"))
		},
	}
	if claim, bound := volume.spec["claimRef"].(kube.Map); bound {
		namespace, _ := claim["namespace"].(string)
		if home, ours := c.config.Cluster.Locate(namespace); ours && home.Cluster == key.Cluster {
			volume.spec["claimRef"] = kube.Map{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": home.Namespace, "name": claim["name"]}
		}
	}
	return volume, nil
}

func without(entries map[string]string, name string) kube.Map {
	rest := kube.Map{}
	for key, value := range entries {
		if key != name {
			rest[key] = value
		}
	}
	return rest
}
