package translate

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/netpolicy"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Settings are the same for every object.
type Settings struct {
	Target workload.Identity
	// TargetKey is Target.Key(), which is too costly to compute for each object.
	TargetKey string
	// ServerHost and ServerPort are where pods reach kcp.
	ServerHost, ServerPort string
	// AllowExternalIPs lets a Service claim addresses, and so other people's traffic.
	AllowExternalIPs bool
	// RecordTemplates keeps on each Deployment's copy what the mirrors of its ReplicaSets need.
	RecordTemplates bool
	// KeepUpsyncLabels leaves on pod templates what the stock syncer has put there for its tunnel. Taking it off would restart the pods.
	KeepUpsyncLabels bool
}

// Input is everything that a copy depends on.
type Input struct {
	Settings Settings
	Key      kube.Key
	Source   *kube.Object
	// APIVersion is the version in which the copy is written.
	APIVersion string
	// Namespace returns the downstream name of a namespace of the source's workspace.
	Namespace func(upstream string) string
	// Env is needed when PodNeeds reports that the source carries a pod spec.
	Env PodEnv
	// CheckDriver, if set, may refuse the driver of an inline CSI volume.
	CheckDriver func(name string) error
	// CheckNamespace, if set, may object to one that is named within a value.
	CheckNamespace func(name string) error
	// CheckAddress, if set, may refuse an address in Endpoints.
	CheckAddress func(netip.Addr) error
	// Scope and Templates, if set, describe the source's workspace, and the workloads of its namespace.
	Scope     func() netpolicy.Scope
	Templates func() []Template
	// NamespaceFields are the operator's.
	NamespaceFields NamespaceFields
	// Authorities are added to the workspace's own, in the ConfigMap that pods trust.
	Authorities []byte
	// Autoscaled is true while an autoscaler targets the copy.
	Autoscaled bool
	// StatusInSpec is true for a kind with no status subresource, whose
	// generation our own status writes raise.
	StatusInSpec bool
}

// Refusal is a source that must not be copied as it is. Only the tenant can fix it.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Desired is what a copy should be.
type Desired struct {
	object kube.Map
	// owned is object without the fields that are left to the cluster.
	owned  kube.Map
	left   []path
	stamp  Stamp
	custom bool
	pod    bool
	// scaling is true when an autoscaler chooses the replicas, and adopted when a Deployment does.
	scaling, adopted bool
}

// Copy translates a source.
func Copy(in Input) (*Desired, error) {
	object := in.Source.Content("status")
	object["apiVersion"], object["kind"], object["metadata"] = in.APIVersion, in.Source.Kind, copyMetadata(in)
	custom := Custom(in.Key.Resource)
	if !custom {
		dropNulls(object)
	}
	for _, adapt := range []func(Input, kube.Map) error{adaptKind, adaptPods, mapNamespaceFields} {
		if err := adapt(in, object); err != nil {
			return nil, err
		}
	}
	d := &Desired{object: object, owned: object, custom: custom, pod: in.Key.Resource == kube.Pods}
	if err := d.leaveToCluster(in); err != nil {
		return nil, err
	}
	return d, d.seal(in)
}

var (
	replicasPath    = path{{field: "spec"}, {field: "replicas"}}
	tolerationsPath = path{{field: "spec"}, {field: "tolerations"}}
)

func (d *Desired) leaveToCluster(in Input) error {
	var err error
	if d.left, err = parsePaths(in.Source.Annotations[workload.AnnotationIgnoreFields]); err != nil {
		return Refusal(fmt.Sprintf("annotation %s: %v; write fields such as spec.replicas, "+
			`spec.template.spec.containers[name=app].resources or metadata.labels["example.com/x"]`, workload.AnnotationIgnoreFields, err))
	}
	if slices.ContainsFunc(d.left, func(p path) bool { return p.confines(in.Key.Resource) }) {
		return Refusal(fmt.Sprintf("annotation %s names a field that keeps this object within its workspace: take that out", workload.AnnotationIgnoreFields))
	}
	// As on any cluster, scaling to zero switches the autoscaler off.
	d.scaling, d.adopted = in.Autoscaled && child(d.object, "spec")["replicas"] != int64(0), in.Key.Resource == kube.ReplicaSets && Adopted(in.Source)
	if d.scaling || d.adopted {
		d.left = append(d.left, replicasPath)
	}
	if child(d.object, "metadata", "annotations")[revisionAnnotation] != nil {
		d.left = append(d.left, path{{field: "metadata"}, {field: "annotations"}, {field: revisionAnnotation}})
	}
	// Admission adds to a new Pod's tolerations, and they may never shrink.
	if in.Key.Resource == kube.Pods {
		d.left = append(d.left, tolerationsPath)
	}
	if in.Settings.KeepUpsyncLabels && in.Key.Resource == kube.Deployments {
		for _, label := range []string{workload.LabelTarget, workload.LabelStatePrefix + in.Settings.TargetKey} {
			d.left = append(d.left, path{{field: "spec"}, {field: "template"}, {field: "metadata"}, {field: "labels"}, {field: label}})
		}
	}
	if len(d.left) > 0 {
		d.owned = runtime.DeepCopyJSON(d.object)
		for _, p := range d.left {
			p.graft(d.owned, nil)
		}
	}
	return nil
}

// seal computes the stamp.
func (d *Desired) seal(in Input) error {
	metadata := child(d.object, "metadata")
	d.stamp = Stamp{Copy: copyID(in.Key.Resource, text(metadata, "namespace"), text(metadata, "name")), UID: in.Source.UID, Scaled: d.scaling || d.adopted}
	if FixedPods(in.Key.Resource) {
		d.stamp.Env = &in.Env
	}
	// Writing allocated values back raises these kinds' generation, and nothing observes it.
	if allocatedFields[in.Key.Resource] == nil && !in.StatusInSpec {
		d.stamp.Generation = in.Source.Generation
	}
	hash := sha256.New()
	err := json.NewEncoder(hash).Encode(struct {
		Stamp   Stamp
		Object  kube.Map
		Scaling bool
	}{d.stamp, d.owned, d.scaling})
	d.stamp.Hash = base64.RawURLEncoding.EncodeToString(hash.Sum(nil)[:16])
	if in.StatusInSpec {
		d.stamp.Generation = in.Source.Generation
	}
	return err
}

// Hash identifies what would be applied.
func (d *Desired) Hash() string { return d.stamp.Hash }

// NeedsLive reports whether Update needs the whole live copy, not a trimmed one.
func (d *Desired) NeedsLive() bool { return len(d.left) > 0 }

// Create returns the apply that makes the copy and changes no existing object:
// a resource version is ignored on creation, and this one matches nothing.
func (d *Desired) Create() kube.Map {
	return d.body(func(metadata kube.Map) { metadata["resourceVersion"] = "1" })
}

// Update returns the apply that changes this copy and no namesake.
func (d *Desired) Update(live *kube.Object) kube.Map {
	if !d.NeedsLive() {
		return d.body(func(metadata kube.Map) { metadata["uid"] = string(live.UID) })
	}
	// Leaving a field out of an apply would reset it, so its live value is sent.
	current := withEntries(live.Content(), live)
	if wanted, ok := child(d.object, "spec")["replicas"]; ok && d.scaling && child(current, "spec")["replicas"] == int64(0) {
		child(current, "spec")["replicas"] = wanted
	}
	pinned := *d
	pinned.object = runtime.DeepCopyJSON(d.object)
	for _, p := range d.left {
		p.graft(pinned.object, current)
	}
	if d.pod {
		keepAdditions(child(pinned.object, "spec"), child(current, "spec"))
	}
	return pinned.body(func(metadata kube.Map) {
		metadata["uid"], metadata["resourceVersion"] = string(live.UID), live.ResourceVersion
	})
}

// Resources returns the pod spec that resizes a Pod's copy, which is empty if that has them all. The cluster takes them through no apply.
func (d *Desired) Resources(live *kube.Object) (spec kube.Map) {
	if !d.pod {
		return nil
	}
	spec, current := kube.Map{}, kube.Field[kube.Map](live, "spec")
	for _, sort := range resizable {
		for _, container := range items(child(d.owned, "spec"), sort) {
			if existing := findItem(current, sort, "name", text(container, "name")); existing != nil && !within(child(container, "resources"), existing["resources"]) {
				appendItem(spec, sort, pick(container, "name", "resources"))
			}
		}
	}
	return spec
}

func (d *Desired) body(pin func(metadata kube.Map)) kube.Map {
	body := make(kube.Map, len(d.object))
	for name, value := range d.object {
		body[name] = value
	}
	metadata := runtime.DeepCopyJSON(child(d.object, "metadata"))
	stamp, _ := json.Marshal(d.stamp) // Strings and numbers always encode.
	ensureChild(metadata, "annotations")[workload.AnnotationSource] = string(stamp)
	pin(metadata)
	body["metadata"] = metadata
	return body
}

// withEntries gives content an object's labels and annotations as its metadata.
func withEntries(content kube.Map, object *kube.Object) kube.Map {
	content["metadata"] = kube.Map{"labels": anyValues(object.Labels), "annotations": anyValues(object.Annotations)}
	return content
}

func anyValues(entries map[string]string) kube.Map {
	out := make(kube.Map, len(entries))
	for key, value := range entries {
		out[key] = value
	}
	return out
}
