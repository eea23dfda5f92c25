//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

// absent, as a marker's value, removes it.
const absent = "(absent)"

// marker is a label or annotation that the syncer reads, with values of it that must delete nothing.
type marker struct {
	on        place
	resource  schema.GroupVersionResource
	name, key string
	label     bool
	values    []string
	// good is the value that somebody must put back. It is empty if the syncer or kcp does that.
	good string
}

func (m marker) describe(value string) string {
	return fmt.Sprintf("%s of %s %s: %q", m.key, m.resource.Resource, m.name, value)
}

func (m marker) set(value string) error {
	field, entries := "annotations", map[string]*string{m.key: &value}
	if m.label {
		field = "labels"
	}
	if value == absent {
		entries[m.key] = nil
	}
	patch, err := json.Marshal(map[string]map[string]map[string]*string{"metadata": {field: entries}})
	if err == nil {
		_, err = m.on.api(m.resource).Patch(m.on.t.Context(), m.name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

func (m marker) mend() error {
	if m.good == "" {
		return nil
	}
	return m.set(m.good)
}

// allMarkers returns those of a namespace, of its claim, and of the target. Copied values come from the other namespace.
func (s *scene) allMarkers(namespace, other, claim string) []marker {
	nonsense := func(more ...string) []string { return append([]string{absent, "", "false", "{", "{}"}, more...) }
	valueOn := func(p place, resource schema.GroupVersionResource, name, key string) string {
		return p.get(resource, name).GetAnnotations()[key]
	}
	var all []marker
	add := func(on place, resource schema.GroupVersionResource, name, key, good string, values []string) {
		all = append(all, marker{on: on, resource: resource, name: name, key: key, values: values, good: good})
	}

	location := place{s.t, s.env.Location.Client, ""}
	for _, key := range []string{workload.AnnotationDetach, workload.AnnotationApprovedDeletions, workload.AnnotationFailoverAfter} {
		add(location, workload.SyncTargets, s.target.Name, key, absent, nonsense("true"))
	}
	for _, key := range []string{workload.AnnotationHandoverTimeout, workload.AnnotationElastic, workload.AnnotationQuota} {
		add(location, workload.SyncTargets, s.target.Name, key, absent, nonsense())
	}
	for _, key := range []string{
		workload.AnnotationKeep, workload.AnnotationRecreate, workload.AnnotationAllocated, workload.AnnotationMirror,
		workload.AnnotationPaused, workload.AnnotationIgnoreFields, workload.AnnotationAdopted, workload.AnnotationHoldPrefix + s.target.Key(),
	} {
		add(s.up(namespace), claimsAPI, claim, key, absent, nonsense())
	}

	cluster, ours, theirs := s.down(""), s.down(namespace), s.down(other)
	add(ours, claimsAPI, claim, workload.AnnotationSource, absent,
		nonsense(`{"uid":"x"}`, valueOn(theirs, claimsAPI, claim, workload.AnnotationSource)))
	nowhere := workload.Locator{SyncTarget: s.target.Identity, Cluster: s.tenant.Cluster, Namespace: "nowhere"}
	for key, more := range map[string]string{
		workload.AnnotationLocator: nowhere.String(), workload.AnnotationEndpoint: "https://elsewhere.test",
	} {
		add(cluster, namespaces, ours.namespace, key, valueOn(cluster, namespaces, ours.namespace, key),
			nonsense(more, valueOn(cluster, namespaces, theirs.namespace, key)))
	}
	labels := []string{absent, "", "false"}
	all = append(all,
		marker{on: s.up(namespace), resource: claimsAPI, name: claim, key: workload.LabelMirror, label: true, values: append(labels, "true"), good: absent},
		marker{on: ours, resource: claimsAPI, name: claim, key: workload.LabelTarget, label: true, values: labels, good: s.target.Key()})
	slices.SortFunc(all, func(a, b marker) int { return strings.Compare(a.key, b.key) })

	if s.env.IsV011() {
		add(s.up(namespace), claimsAPI, claim, workload.AnnotationRemovalPrefix+s.target.Key(), absent, []string{"2020-01-01T00:00:00Z"})
		return all
	}
	tenant, placement := s.up(""), s.target.PlacementAnnotation()
	add(tenant, namespaces, namespace, placement, "",
		nonsense(`{"reason":"x"}`, `{"target":{"name":"east","proof":"x"}}`, valueOn(tenant, namespaces, other, placement)))
	add(cluster, namespaces, ours.namespace, workload.AnnotationLastPlacement, "",
		nonsense(valueOn(cluster, namespaces, theirs.namespace, workload.AnnotationLastPlacement)))
	for _, key := range []string{
		workload.AnnotationSelector, workload.AnnotationExclude, workload.AnnotationVolumes, workload.AnnotationLeftovers, workload.AnnotationMovable,
	} {
		add(tenant, namespaces, namespace, key, absent, nonsense("region: eu"))
	}
	for _, key := range []string{workload.AnnotationSpread, workload.AnnotationPath} {
		add(tenant, kube.APIBindings.WithVersion("v1alpha1"), workload.ExportName, key, absent, nonsense("true"))
	}
	return append(all, marker{
		on: tenant, resource: namespaces, name: namespace, key: workload.LabelStatePrefix + s.target.Key(), label: true, values: labels,
	})
}

// startupCache is one that the syncer loads before it can know what to delete.
type startupCache struct {
	resource  string
	inCluster bool
}

// The first three exist on current kcp only.
var startupCaches = []startupCache{
	{resource: "apiexports"}, {resource: "apiexportendpointslices"}, {resource: "apibindings"},
	{resource: "namespaces"}, {resource: "persistentvolumeclaims"}, {resource: "persistentvolumeclaims", inCluster: true},
}

func (c startupCache) block(syncer *framework.Syncer) *proxy.Fault {
	side := syncer.Upstream
	if c.inCluster {
		side = syncer.Downstream
	}
	return side.Add(proxy.Rule{Match: proxy.Match{Verb: "list", Resource: c.resource}, Action: proxy.Status(503)})
}

// sweepDecides is how long a syncer with hastySweep takes to start and to make a wrong deletion.
const sweepDecides = 4 * time.Second

func claimYAML(name string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s, labels: {value: new}},
		spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, name)
}

// keepClaim makes a namespace with a claim that is to be kept.
func (s *scene) keepClaim(namespace string) map[string]types.UID {
	s.t.Helper()
	s.up("").create(namespaces, namespaceYAML(namespace))
	s.syncedNow(namespace, claimsAPI, claimYAML("data"))
	s.up(namespace).annotate(claimsAPI, "data", workload.AnnotationKeep+"=true")
	s.down(namespace).await(claimsAPI, "data", annotationField(workload.AnnotationKeep), "true")
	return s.down(namespace).uids(claimsAPI)
}

// leaveKeptClaim also deletes the namespace, so that nothing but the claim holds the cluster's back.
func (s *scene) leaveKeptClaim(namespace string) map[string]types.UID {
	s.t.Helper()
	kept := s.keepClaim(namespace)
	s.up("").delete(namespaces, namespace)
	s.up("").awaitGone(namespaces, namespace)
	return kept
}
