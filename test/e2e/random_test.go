//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

func TestRandomFaultsKeepThePromises(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		r := newRandomRun(t, env, 1)
		r.pause = 300 * time.Millisecond
		r.round(60, r.killSyncer, r.restartCluster, r.restartSyncer, r.startSlowly)
		r.round(60, r.killSyncer, r.restartKCP, r.startSlowly)
		r.finish()
	}, framework.PrivateKCP, framework.PrivateCluster)
}

// valuedKind is a kind with one field that the runs edit and compare.
type valuedKind struct {
	resource schema.GroupVersionResource
	manifest func(name string) string
	// patch takes the value, and path finds it.
	patch, path string
}

var valuedKinds = []valuedKind{
	{deployments, func(name string) string { return deploymentYAML(name, 0) }, setImage("%s"), imageField},
	{services, func(name string) string { return serviceYAML(name, "ClusterIP") }, `{"spec":{"selector":{"app":"%s"}}}`, "{.spec.selector.app}"},
	{configMaps, func(name string) string { return configMapYAML(name, "new") }, `{"data":{"key":"%s"}}`, "{.data.key}"},
}

var randomKinds = append(slices.Clone(valuedKinds),
	valuedKind{claimsAPI, claimYAML, `{"metadata":{"labels":{"value":"%s"}}}`, "{.metadata.labels.value}"})

var anchorKinds = []schema.GroupVersionResource{deployments, services, configMaps, claimsAPI}

const (
	// anchorNamespace only has its labels and annotations garbled, so its copies must keep their UIDs throughout.
	anchorNamespace = "anchor"
	// keptNamespace is deleted at the start. Its claim is kept, and must stay throughout too.
	keptNamespace = "kept"
	randomPrefix  = "item-"
)

var busyNamespaces = []string{"default", "busy"}

// randomRun mixes edits, meddling, faults and restarts. The seed fixes every
// choice, though not how the servers interleave them.
type randomRun struct {
	*scene
	audit  *auditor
	random *rand.Rand
	// pause is the longest wait between two steps.
	pause time.Duration

	anchors, kept map[string]types.UID
	markers       []marker
	// passing holds the namespaces that are made once and deleted later.
	passing []string
	healers []func()
	step    int
	counts  map[string]int
	journal *os.File
}

// newRandomRun takes the seed from FAULT_SEED if that is set.
func newRandomRun(t *testing.T, env *framework.Env, seed uint64) *randomRun {
	if text := strings.TrimSpace(os.Getenv("FAULT_SEED")); text != "" {
		var err error
		if seed, err = strconv.ParseUint(text, 10, 64); err != nil {
			t.Fatalf("FAULT_SEED must be a whole number: %v", err)
		}
	}
	journal, err := os.Create(env.Dir + "/steps.log")
	framework.Must(t, err)
	t.Cleanup(func() {
		framework.Must(t, journal.Close())
		t.Logf("FAULT_SEED=%d repeats this run, whose steps are in %s", seed, journal.Name())
	})
	r := &randomRun{random: rand.New(rand.NewPCG(seed, 0)), counts: map[string]int{}, journal: journal}
	r.scene, r.audit = newAuditedScene(t, env, sceneOptions{
		resources: []string{"pvc"}, syncer: framework.SyncerOptions{Flags: append([]string{"--profiling"}, hastySweep...)},
	})
	r.kept = r.leaveKeptClaim(keptNamespace)
	r.up("").create(namespaces, namespaceYAML("busy"))
	r.up("").create(namespaces, namespaceYAML(anchorNamespace))
	for _, kind := range randomKinds {
		for _, namespace := range append([]string{anchorNamespace}, busyNamespaces...) {
			r.up(namespace).create(kind.resource, kind.manifest(randomPrefix+"0"))
		}
	}
	r.converge()
	r.anchors, r.markers = r.down(anchorNamespace).uids(anchorKinds...), r.allMarkers(anchorNamespace, "busy", randomPrefix+"0")
	return r
}

func pickOne[T any](r *randomRun, choices ...T) T { return choices[r.random.IntN(len(choices))] }

// note records a step. An edit may well fail, since its object may be missing or its server away.
func (r *randomRun) note(what, detail string, err error) {
	if err == nil {
		r.counts[what]++
	}
	fmt.Fprintf(r.journal, "%s %d %s %s: %v\n", time.Now().Format("15:04:05.000"), r.step, what, detail, err)
}

// round takes that many steps, with each upheaval among them once. Then it ends all faults and requires convergence.
func (r *randomRun) round(steps int, upheavals ...func()) {
	plan := slices.Clone(upheavals)
	for range steps {
		plan = append(plan, pickOne(r, r.edit, r.edit, r.edit, r.edit, r.edit, r.edit, r.meddle, r.meddle,
			r.injectFault, r.garble, r.garble, r.healOne, r.turnNamespace))
	}
	r.random.Shuffle(len(plan), func(i, j int) { plan[i], plan[j] = plan[j], plan[i] })
	for _, step := range plan {
		r.step++
		step()
		time.Sleep(time.Duration(r.random.Int64N(int64(r.pause))))
	}
	for len(r.healers) > 0 {
		r.healOne()
	}
	r.converge()
	r.down(anchorNamespace).requireSame(r.anchors, anchorKinds...)
	r.down(keptNamespace).requireSame(r.kept, claimsAPI)
	if r.audit.report(); r.t.Failed() {
		r.t.FailNow()
	}
}

func (r *randomRun) finish() {
	r.requireQuietRestart()
	r.t.Logf("%d steps, %d writes audited: %v", r.step, r.audit.judged.Load(), r.counts)
	for _, what := range []string{"create", "update", "delete", "fault", "garble"} {
		if r.counts[what] == 0 {
			r.t.Errorf("no %s took effect, so the run proves little", what)
		}
	}
}

func (r *randomRun) pickObject() (kind valuedKind, namespace, name string) {
	return pickOne(r, randomKinds...), pickOne(r, busyNamespaces...), fmt.Sprint(randomPrefix, r.random.IntN(2))
}

func (r *randomRun) tryCreate(p place, resource schema.GroupVersionResource, manifest string) error {
	object := &unstructured.Unstructured{}
	framework.Must(r.t, yaml.Unmarshal([]byte(manifest), object))
	_, err := p.api(resource).Create(r.t.Context(), object, metav1.CreateOptions{})
	return err
}

func (r *randomRun) tryPatch(p place, resource schema.GroupVersionResource, name, patch string) error {
	_, err := p.api(resource).Patch(r.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

func (r *randomRun) tryDelete(p place, resource schema.GroupVersionResource, name string) error {
	return p.api(resource).Delete(r.t.Context(), name, metav1.DeleteOptions{})
}

// edit is what a tenant does.
func (r *randomRun) edit() {
	kind, namespace, name := r.pickObject()
	up, resource := r.up(namespace), kind.resource
	create := func() error { return r.tryCreate(up, resource, kind.manifest(name)) }
	var err error
	what := pickOne(r, "create", "create", "create", "update", "update", "update", "delete", "delete", "replace")
	switch what {
	case "create":
		err = create()
	case "update":
		err = r.tryPatch(up, resource, name, fmt.Sprintf(kind.patch, fmt.Sprint("v", r.step)))
	case "delete":
		err = r.tryDelete(up, resource, name)
	case "replace": // By force, so that the old copy is still there for its namesake.
		if source := peek(up.client.Dynamic, resource, namespace, name); source != nil {
			r.audit.stripped.Store(source.GetUID(), true)
			_ = r.tryDelete(up, resource, name)
			_ = r.tryPatch(up, resource, name, `{"metadata":{"finalizers":null}}`)
		}
		err = create()
	}
	r.note(what, resource.Resource+" "+namespace+"/"+name, err)
}

// meddle is what somebody with access to the cluster does.
func (r *randomRun) meddle() {
	kind, namespace, name := r.pickObject()
	down := r.down(namespace)
	switch detail, n := kind.resource.Resource+" "+namespace+"/"+name, r.random.IntN(20); {
	case n == 0:
		r.note("delete a cluster namespace", namespace, r.tryDelete(r.down(""), namespaces, down.namespace))
	case n < 10:
		r.note("delete a copy", detail, r.tryDelete(down, kind.resource, name))
	default:
		r.note("tamper with a copy", detail, r.tryPatch(down, kind.resource, name, fmt.Sprintf(kind.patch, "tampered")))
	}
}

// turnNamespace makes a namespace with some content, or deletes the one made last.
func (r *randomRun) turnNamespace() {
	kind := pickOne(r, randomKinds...)
	if len(r.passing) > 0 {
		err := r.tryDelete(r.up(""), namespaces, r.passing[0])
		r.note("delete a namespace", r.passing[0], err)
		if err == nil || apierrors.IsNotFound(err) {
			r.passing = nil
		}
		return
	}
	name := fmt.Sprint("passing-", r.step)
	r.passing = []string{name}
	r.note("create a namespace", name, errors.Join(
		r.tryCreate(r.up(""), namespaces, namespaceYAML(name)), r.tryCreate(r.up(name), kind.resource, kind.manifest(randomPrefix+"0"))))
}

var randomAnswers = map[string]proxy.Action{
	"401": proxy.Status(401), "403": proxy.Status(403), "409": proxy.Status(409), "410": proxy.Status(410), "429": proxy.TooManyRequests(1),
	"500": proxy.Status(500), "503": proxy.Status(503), "plain 404": proxy.PlainNotFound(), "route 404": proxy.RouteNotFound(),
	"lost reply": proxy.DropReply(), "delay": proxy.Delay(2 * time.Second),
}

func (r *randomRun) injectFault() {
	side := pickOne(r, sides...)
	p := side.proxy(r.syncer)
	match := proxy.Match{Resource: pickOne(r, "", "", "deployments", "services", "configmaps", "persistentvolumeclaims", "namespaces")}
	answer, writes := pickOne(r, slices.Sorted(maps.Keys(randomAnswers))...), r.random.IntN(2) == 0
	what := pickOne(r, "answer", "answer", "answer", "answer", "hold watches", "cut watches", "refuse connections")
	switch what {
	case "answer":
		what, match.Writes = answer, writes
		r.healers = append(r.healers, p.Add(proxy.Rule{Match: match, Action: randomAnswers[answer]}).Remove)
	case "hold watches":
		r.healers = append(r.healers, p.HoldWatches(match).Release)
	case "cut watches":
		p.CutWatches(match)
	case "refuse connections":
		p.Refuse()
		r.healers = append(r.healers, func() { framework.Eventually(r.t, "the proxy has its port again", p.Accept) })
	}
	r.note("fault", fmt.Sprintf("%s %s resource=%q writes=%t", side.name, what, match.Resource, match.Writes), nil)
	if len(r.healers) > 2 {
		r.healOne()
	}
}

// garble gives a label or an annotation that the syncer reads a value that decides nothing.
func (r *randomRun) garble() {
	m := pickOne(r, r.markers...)
	value := pickOne(r, m.values...)
	r.note("garble", m.describe(value), m.set(value))
	r.healers = append(r.healers, func() { framework.Eventually(r.t, m.key+" is mended", m.mend) })
}

// startSlowly has the syncer start while one of its caches cannot load.
func (r *randomRun) startSlowly() {
	cache := pickOne(r, startupCaches...)
	r.syncer.Kill()
	r.garble()
	r.healers = append(r.healers, cache.block(r.syncer).Remove)
	r.note("start slowly", cache.resource, nil)
	r.syncer.Start()
	time.Sleep(sweepDecides)
}

func (r *randomRun) healOne() {
	if len(r.healers) > 0 {
		r.healers[0]()
		r.healers = r.healers[1:]
		r.note("heal", "the oldest fault", nil)
	}
}

// meanwhile takes a few steps while some process is down.
func (r *randomRun) meanwhile(what string, step func()) {
	r.note(what, "", nil)
	for range 4 {
		step()
	}
}

func (r *randomRun) killSyncer() {
	r.syncer.Kill()
	r.meanwhile("kill the syncer", r.edit)
	r.syncer.Start()
}

func (r *randomRun) restartSyncer() {
	// A process that is only just starting has no signal handler yet.
	framework.Eventually(r.t, "the syncer has started", func() error {
		_, err := r.syncer.Get("/healthz")
		return err
	})
	r.syncer.Stop()
	r.meanwhile("restart the syncer", r.edit)
	r.syncer.Start()
}

func (r *randomRun) restartKCP() {
	r.env.KCP.Stop()
	r.meanwhile("restart kcp", r.meddle)
	framework.Must(r.t, r.env.KCP.Start(r.t.Context()))
}

func (r *randomRun) restartCluster() {
	server := r.env.Cluster.Server.APIServer
	server.Stop()
	r.meanwhile("restart the API server", r.edit)
	framework.Must(r.t, server.Start(r.t.Context()))
}

func (r *randomRun) converge() {
	r.t.Helper()
	// The servers' own controllers need a while too, after a restart.
	framework.Within(r.t, 2*framework.Patience, "both sides agree", func() error {
		if !r.syncer.Running() {
			r.t.Fatal("the syncer has died")
		}
		if _, err := r.syncer.Readyz(); err != nil {
			return err
		}
		err := r.disagreement()
		if err != nil {
			time.Sleep(time.Second) // A comparison costs many lists.
		}
		return err
	})
	r.note("converged", "", nil)
}

func (r *randomRun) disagreement() error {
	standing := slices.Concat([]string{anchorNamespace}, busyNamespaces, r.passing)
	expected := []string{r.down(keptNamespace).namespace}
	for _, namespace := range standing {
		expected = append(expected, r.down(namespace).namespace)
		for _, kind := range randomKinds {
			if err := r.compareSides(kind, namespace); err != nil {
				return fmt.Errorf("%s in %s: %w", kind.resource.Resource, namespace, err)
			}
		}
	}
	for _, kind := range randomKinds {
		all, err := r.up("").api(kind.resource).List(r.t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, source := range all.Items {
			namespace := source.GetNamespace()
			left := !slices.Contains(standing, namespace) && r.up("").lacks(namespaces, namespace)() == nil
			if left && r.env.IsV011() { // The syncer can only advise this there.
				r.note("delete a namespace again", namespace, errors.Join(
					r.tryCreate(r.up(""), namespaces, namespaceYAML(namespace)), r.tryDelete(r.up(""), namespaces, namespace)))
			}
			if left || source.GetDeletionTimestamp() != nil {
				return fmt.Errorf("%s %s/%s is stuck on %v", source.GetKind(), namespace, source.GetName(), source.GetFinalizers())
			}
		}
	}
	for _, namespace := range r.target.DownstreamNamespaces() {
		if !slices.Contains(expected, namespace.Name) {
			return fmt.Errorf("namespace %s is left over: %v", namespace.Name, namespace.Annotations)
		}
	}
	return nil
}

func (r *randomRun) compareSides(kind valuedKind, namespace string) error {
	values := func(p place, describe func(*unstructured.Unstructured) string) (map[string]string, error) {
		list, err := p.api(kind.resource).List(r.t.Context(), metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		found := map[string]string{}
		for _, object := range list.Items {
			if value, _ := fieldOf(&object, kind.path); strings.HasPrefix(object.GetName(), randomPrefix) {
				found[object.GetName()] = value + " " + describe(&object)
			}
		}
		return found, nil
	}
	want, upErr := values(r.up(namespace), func(source *unstructured.Unstructured) string {
		return string(source.GetUID()) + r.unfinished(kind, source)
	})
	got, downErr := values(r.down(namespace), func(copied *unstructured.Unstructured) string { return string(stampedUID(copied.GetAnnotations())) })
	if err := errors.Join(upErr, downErr); err != nil || maps.Equal(want, got) {
		return err
	}
	return fmt.Errorf("kcp has %v, and the cluster %v", want, got)
}

// unfinished says what the syncer has yet to write to a source.
func (r *randomRun) unfinished(kind valuedKind, source *unstructured.Unstructured) string {
	observed, _, _ := unstructured.NestedInt64(source.Object, "status", "observedGeneration")
	problem, _ := fieldOf(source, syncError)
	switch {
	case (kind.resource != configMaps || r.env.IsV011()) && !slices.Contains(source.GetFinalizers(), r.target.Finalizer()):
		return " without a finalizer"
	case kind.resource == deployments && observed != source.GetGeneration():
		return fmt.Sprintf(" at generation %d of %d", observed, source.GetGeneration())
	}
	return problem
}
