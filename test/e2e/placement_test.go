//go:build e2e

package e2e

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

func TestNamespacesAreSpreadSelectedAndStay(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		f := newFleet(t, env)
		west, east := f.join("west", env.Cluster), f.join("east", env.Cluster)
		f.bind()
		all := []string{"default", "a", "b", "c", "d", "e"}
		for _, namespace := range all[1:] {
			f.run(namespace)
		}
		f.requireListed(`(?s)east +Ready +\S+ ago +3 +<none>.*west +Ready +\S+ ago +3 +<none>`)
		before := map[string]string{}
		for _, namespace := range all[1:] {
			before[namespace] = f.placement(namespace).Target.Name
			for name, s := range f.members {
				if err := s.down(namespace).lacks(deployments, "web")(); (err == nil) == (name == before[namespace]) {
					t.Errorf("%s is placed on %s, and on %s: %v", namespace, before[namespace], name, err)
				}
			}
		}

		// Neither a new target, a cordon nor a new placer moves anything.
		f.join("north", env.Cluster)
		env.Location.Plugin("cordon", "east")
		west.syncer.Kill()
		f.up("").create(namespaces, namespaceYAML("late"))
		f.await("late", "north", "")
		f.start(west)
		for namespace, target := range before {
			framework.Must(t, f.is(namespace, target, "")())
		}

		f.up("").annotate(namespaces, "late", workload.AnnotationSelector+"=name in (")
		f.await("late", "north", "is not a label selector")
		f.up("").annotate(namespaces, "late", workload.AnnotationSelector+"=name=east")
		f.await("late", "north", "cordoned")
		f.up("").create(namespaces, `{apiVersion: v1, kind: Namespace, metadata: {name: nowhere, annotations: {`+workload.AnnotationSelector+`: name=south}}}`)
		f.await("nowhere", "", "no cluster of the location matches")
		west.requireNoDeletes()
		east.requireNoDeletes()

		f.up("").annotate(namespaces, "a", workload.AnnotationExclude+"=True")
		f.await("a", "", "keeps it off every cluster")
		f.up("a").await(deployments, "web", "{.metadata.finalizers[*]}", "")
		framework.Must(t, f.members[before["a"]].down("a").lacks(deployments, "web")())

		f.tenant.Bind("--selector=name=north")
		for _, namespace := range all[2:] {
			f.await(namespace, "north", "")
			f.members["north"].down(namespace).require(deployments, "web", "{.status.readyReplicas}", "1")
		}
	}, framework.EarlyStart)
}

func TestWorkspaceStaysTogether(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		f := newFleet(t, env)
		west := f.join("west", env.Cluster, "pvc")
		f.tenant = env.NewTenant()
		west.tenant = f.tenant
		f.await("default", "west", "")
		f.join("east", env.Cluster, "pvc")
		f.join("north", env.Cluster, "pvc")
		f.run("web")
		f.run("db")
		west.syncedNow("db", placedClaims, dataClaim)
		f.await("web", "west", "")
		f.up("").create(namespaces, `{apiVersion: v1, kind: Namespace, metadata: {name: apart, annotations: {`+workload.AnnotationSelector+`: name=north}}}`)
		f.await("apart", "north", "")

		env.Location.Plugin("drain", "west")
		f.await("web", "west", "it stays with the namespace db")
		f.up("").annotate(namespaces, "db", workload.AnnotationMovable+"=true")
		pluginSays(t, env.Location.Client, "drain west --wait --timeout=3m", "west drained")
		home := f.placement("db").Target.Name
		framework.Must(t, errors.Join(f.is("web", home, "")(), f.is("default", home, "")()))

		// A workspace that was spread, as all were by earlier releases, stays as it is.
		env.Location.Plugin("uncordon", "west")
		f.tenant.Bind("--spread")
		f.run("stray")
		f.await("stray", "west", "")
		f.tenant.Bind("--spread=false")
		f.run("late")
		framework.Must(t, errors.Join(f.is("late", home, "")(), f.is("stray", "west", "")()))
		requireTexts(t, f.tenant.RunPlugin("doctor").Stdout, "split over 2 clusters", "west: stray")
	}, framework.EarlyStart)
}

func TestDrainMakesBeforeItBreaks(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		f := newFleet(t, env)
		west := f.join("west", env.Cluster, "jobs", "pvc")
		f.bind()
		for _, namespace := range []string{"shop", "slow", "db"} {
			f.run(namespace)
		}
		f.up("shop").create(configMaps, configMapYAML("settings", "blue"))
		f.up("shop").create(services, serviceYAML("web", "ClusterIP"))
		f.up("shop").create(jobs, onceJob)
		f.up("shop").await(jobs, "once", "{.status.succeeded}", "1")
		// As a StatefulSet would leave it behind: with no source.
		west.down("db").create(placedClaims, dataClaim)
		f.up("").awaitText(namespaces, "db", "{.metadata.annotations}", workload.AnnotationVolumes)
		for _, annotation := range []string{workload.AnnotationPaused, workload.AnnotationKeep} {
			f.up("db").annotate(deployments, "web", annotation+"=true")
		}
		east := f.join("east", env.NewPrivateCluster(), "jobs", "pvc")
		east.target.AwaitCondition(workload.ConditionAPIsCompatible, corev1.ConditionTrue, "")
		refuse := func(namespace string) *proxy.Fault {
			return east.syncer.Downstream.Add(proxy.Rule{Match: proxy.Match{Resource: "deployments", Namespace: east.down(namespace).namespace, Writes: true}, Action: proxy.Status(422)})
		}
		shopRefused := refuse("shop")
		refuse("slow")

		env.Location.Plugin("drain", "west")
		f.await("shop", "west", "deployments.apps/web to be accepted")
		f.await("db", "west", "holds volume claims")
		east.down("shop").await(configMaps, "settings", "{.data.key}", "blue")
		pluginRefuses(t, env.Location.Client, "drain west --wait --timeout=1s", "3 namespaces to leave", "it is moving to east", workload.AnnotationMovable)
		f.requireListed(`east +Ready +\S+ ago +1 \(\+2\)`)
		f.up("shop").patch(deployments, "web", `{"spec":{"replicas":2}}`)
		f.up("shop").await(deployments, "web", "{.status.readyReplicas}", "2")
		if deletes := west.syncer.Downstream.Requests(proxy.Match{Verb: "delete", Resource: "deployments"}); len(deletes) > 0 {
			t.Fatalf("before anything ran elsewhere, west sent %v", deletes)
		}

		readyAtDeletion := make(chan error, 1)
		check := east.down("shop").has(deployments, "web", "{.status.readyReplicas}", "2")
		west.syncer.Downstream.Add(proxy.Rule{
			Match: proxy.Match{Verb: "delete", Resource: "deployments", Namespace: west.down("shop").namespace}, Times: 1,
			Action: proxy.Before(func(proxy.Request) { readyAtDeletion <- check() }),
		})
		shopRefused.Remove()
		f.up("shop").await(deployments, "web", "{.metadata.finalizers[*]}", east.target.Finalizer())
		framework.Must(t, <-readyAtDeletion)
		f.up("shop").patch(deployments, "web", `{"spec":{"replicas":3}}`)
		f.up("shop").await(deployments, "web", "{.status.readyReplicas}", "3")
		address, err := east.down("shop").field(services, "web", "{.spec.clusterIP}")
		framework.Must(t, err)
		f.up("shop").await(services, "web", "{.spec.clusterIP}", address)
		requireStatusInTurn(t, west, east, "shop")

		// The one that never gets ready leaves at the timeout, and the one with a volume when told to.
		pluginSays(t, env.Location.Client, "drain west --wait --handover-timeout=5s --move-stateful", "west drained")
		framework.Must(t, errors.Join(f.is("slow", "east", "")(), west.down("slow").lacks(deployments, "web")(), west.down("db").lacks(deployments, "web")()))
		east.down("db").await(deployments, "web", "{.status.readyReplicas}", "1")
		f.up("").await(namespaces, "db", annotationField(workload.AnnotationVolumes), "")
		f.up("shop").require(jobs, "once", "{.status.succeeded}", "1")
		if writes := east.syncer.Downstream.Requests(proxy.Match{Resource: "jobs", Writes: true}); len(writes) > 0 {
			t.Errorf("the finished Job was started again: %v", writes)
		}
	}, framework.EarlyStart)
}

// requireStatusInTurn fails if the old target wrote a Deployment's status after the new one had.
func requireStatusInTurn(t *testing.T, old, next *scene, namespace string) {
	t.Helper()
	written := proxy.Match{Resource: "deployments", Subresource: "status", Namespace: namespace, Writes: true, Status: 200}
	written.Since = next.syncer.Upstream.Requests(written)[0].Time
	if late := old.syncer.Upstream.Requests(written); len(late) > 0 {
		t.Errorf("%s wrote status from %v, and %s still sent %v", next.target.Name, written.Since, old.target.Name, late)
	}
}

// A target whose watches are stuck does not know that it was relieved.
func TestRelievedTargetWritesNoStatus(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		f := newFleet(t, env)
		east := f.join("east", env.Cluster)
		west := f.join("west", env.Cluster)
		f.bind("--selector=name=west")
		f.run("shop")
		west.awaitQuiet()
		hold := west.syncer.Upstream.HoldWatches(proxy.Match{Virtual: true})
		frozenLists := west.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Virtual: true, Verb: "list"}, Action: proxy.Status(503)})
		f.up("shop").patch(deployments, "web", `{"spec":{"replicas":2}}`)
		f.up("").annotate(namespaces, "shop", workload.AnnotationSelector+"=name=east")
		f.up("shop").await(deployments, "web", "{.status.readyReplicas}", "2")

		since := time.Now()
		west.down("shop").patch(deployments, "web", `{"spec":{"minReadySeconds":1},"metadata":{"annotations":{"changed":"here"}}}`)
		west.down("shop").patch(deployments, "web", `{"status":{"collisionCount":7}}`, "status")
		framework.Eventually(t, "it has tried to write", func() error {
			if len(west.syncer.Upstream.Requests(proxy.Match{Resource: "deployments", Subresource: "status", Since: since, Where: func(r proxy.Request) bool { return !r.Open }})) < 2 {
				return errors.New("not yet")
			}
			return nil
		})
		frozenLists.Remove()
		hold.Release()
		west.down("shop").awaitGone(deployments, "web")
		requireStatusInTurn(t, west, east, "shop")
	}, framework.EarlyStart)
}

func TestOrphansBesideAnotherTargetSurviveAndAreAdopted(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		f := newFleet(t, env)
		east, west := f.join("east", env.Cluster), f.prepare("west", env.Cluster)
		// The answer to a heartbeat would tell it of the detach too.
		west.syncer.Options.Flags = []string{"--heartbeat-interval=45s"}
		f.start(west)
		env.Location.Plugin("cordon", "east")
		f.bind()
		f.run("shop")
		f.run("moving")
		f.up("").annotate(namespaces, "moving", workload.AnnotationMovable+"=true")
		before := west.down("shop").uids(deployments)
		env.Location.Plugin("uncordon", "east")
		// It sees one namespace move before it sees why.
		defer west.syncer.Upstream.HoldWatches(proxy.Match{Resource: "synctargets"}).Release()
		env.Location.Plugin("detach", "west", "--orphan")
		f.up("moving").await(deployments, "web", "{.metadata.finalizers[*]}", east.target.Finalizer())
		f.await("shop", "west", "left running")
		west.requireNoDeletes()
		pluginSays(t, env.Location.Client, "detach wets --force", "Nothing to detach", "east")

		west.syncer.Stop()
		west = f.join("west", env.Cluster)
		f.up("shop").patch(deployments, "web", `{"spec":{"replicas":2}}`)
		west.down("shop").await(deployments, "web", "{.spec.replicas}", "2")
		west.down("shop").requireSame(before, deployments)
		framework.Must(t, east.down("shop").lacks(deployments, "web")())
	})
}

func TestLostTargetFailsOverAndCleansUpOnReturn(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		f := newFleet(t, env)
		// The first syncer holds the location's lease, so the placer dies with it.
		west := f.join("west", env.Cluster, "jobs", "pvc")
		f.bind()
		f.run("shop")
		f.run("db")
		f.up("shop").create(deployments, deploymentYAML("doomed", 1))
		f.up("db").create(deployments, deploymentYAML("doomed", 1))
		f.up("shop").create(jobs, onceJob)
		f.up("db").create(placedClaims, dataClaim)
		f.up("shop").await(jobs, "once", "{.status.succeeded}", "1")
		claim := west.down("db").awaitObject(placedClaims, "data")
		east := f.join("east", env.NewPrivateCluster(), "jobs", "pvc")
		env.Location.Kubectl("annotate", "synctarget", "west", workload.AnnotationFailoverAfter+"=15s")

		west.syncer.Kill()
		lastHeard := west.target.Get().Status.LastSyncerHeartbeatTime.Time
		f.up("shop").delete(deployments, "doomed")
		f.up("db").delete(deployments, "doomed")
		if c := west.target.AwaitCondition(workload.ConditionReady, corev1.ConditionFalse, "no heartbeat"); c.LastTransitionTime.Sub(lastHeard) < time.Minute-time.Second {
			t.Errorf("it was not ready at %v, after a heartbeat at %v", c.LastTransitionTime, lastHeard)
		}
		f.await("shop", "east", "")
		if silent := time.Since(lastHeard); silent < 75*time.Second {
			t.Errorf("it failed over after %s", silent)
		}
		f.await("db", "west", "west is lost, but it holds volume claims")
		f.requireListed(`west +NotReady +\S+ ago +1 `)
		f.up("shop").awaitGone(deployments, "doomed")
		f.up("db").awaitGone(deployments, "doomed")
		f.up("shop").await(deployments, "web", "{.metadata.finalizers[*]}", east.target.Finalizer())
		f.up("shop").patch(deployments, "web", `{"spec":{"replicas":2}}`)
		f.up("shop").await(deployments, "web", "{.status.readyReplicas}", "2")
		framework.Must(t, east.down("shop").lacks(jobs, "once")())

		f.start(west)
		west.down("").awaitGone(namespaces, west.down("shop").namespace)
		west.down("db").awaitGone(deployments, "doomed")
		west.down("db").require(placedClaims, "data", "{.metadata.uid}", string(claim.GetUID()))
		framework.Must(t, f.is("shop", "east", "")())
		requireStatusInTurn(t, west, east, "shop")
	}, framework.EarlyStart)
}

// Two locations share one wait: in one most targets fall silent, in the other kcp is away and a clock is wrong.
func TestNothingMovesWithoutEvidence(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		newEager := func(env *framework.Env, names ...string) *fleet {
			f := newFleet(t, env)
			for _, name := range names {
				f.join(name, env.Cluster)
				env.Location.Kubectl("annotate", "synctarget", name, workload.AnnotationFailoverAfter+"=0s")
				if f.tenant == nil {
					f.bind()
					f.run("shop")
				}
			}
			// The lease passes to a syncer that has no namespace.
			f.members[names[0]].syncer.Stop()
			f.up("").create(namespaces, namespaceYAML("later"))
			framework.Eventually(t, "another syncer places", func() error { return f.is("later", names[1], "")() })
			f.start(f.members[names[0]])
			return f
		}
		most, away := newEager(env, "a", "b", "c"), newEager(env.WithNewLocation(), "a", "b")
		placer := most.placer()
		silenced := slices.DeleteFunc(slices.Collect(maps.Values(most.members)), func(s *scene) bool { return s == placer })
		for _, s := range silenced {
			s.syncer.Kill()
		}
		for _, s := range away.members {
			s.syncer.Upstream.Refuse()
		}
		most.await("shop", "a", "so are most clusters")
		placer.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, "went silent together")

		// The placer is back well before the other, whose heartbeats then come from last year.
		framework.Must(t, away.members["b"].syncer.Upstream.Accept())
		away.up("").create(namespaces, namespaceYAML("after"))
		away.await("after", "b", "")
		skewed := func() error {
			stamp := time.Now().AddDate(-1, 0, 0).UTC().Format(time.RFC3339)
			place{t, away.env.Location.Client, ""}.patch(workload.SyncTargets, "a", `{"status":{"lastSyncerHeartbeatTime":"`+stamp+`"}}`, "status")
			time.Sleep(time.Second)
			return errors.Join(away.is("shop", "a", "")(), most.is("shop", "a", "")())
		}
		// Those that return from a common fault one by one are not lost either.
		silenced[slices.IndexFunc(silenced, func(s *scene) bool { return s.target.Name != "a" })].syncer.Start()
		framework.Consistently(t, 20*time.Second, "nothing moves", skewed)
	}, framework.EarlyStart)
}

// placer returns the member that holds the location's lease.
func (f *fleet) placer() *scene {
	f.t.Helper()
	holder := f.env.Location.Kubectl("get", "lease", "workload-location", "-o", "jsonpath={.spec.holderIdentity}")
	return f.members[strings.Split(holder, "/")[1]]
}

func TestClustersThatDifferGetWhatTheyCanRun(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		f, kind, old := newFleet(t, env), newCustomKind(env), env.NewOldCluster()
		widgets := kind.GroupVersionResource
		env.Cluster.Install(kind.crdYAML())
		old.Install(kind.crdYAML())
		// With a heartbeat on record, the second target has its say in the first export.
		west, east := f.prepare("west", env.Cluster, kind.name()), f.prepare("east", old, kind.name())
		place{t, env.Location.Client, ""}.patch(workload.SyncTargets, "east", `{"status":{"lastSyncerHeartbeatTime":"2020-01-01T00:00:00Z"}}`, "status")
		f.start(west)
		f.start(east)
		f.bind("--selector=name=east")
		f.up("default").awaitAPI(widgets)
		newField := strings.Replace(deploymentYAML("new", 1), "      containers:", "      hostnameOverride: host\n      containers:", 1)
		if _, err := f.tenant.TryApply(newField); err == nil || !strings.Contains(err.Error(), "unknown field") {
			t.Errorf("a field that the older cluster lacks gave %v", err)
		}
		f.run("old")
		f.up("old").create(widgets, kind.objectYAML("w", "{size: 1}"))
		east.down("old").awaitObject(widgets, "w")

		// A target joins that was not given the kind.
		north := f.join("north", env.Cluster)
		north.target.AwaitCondition(workload.ConditionAPIsCompatible, corev1.ConditionFalse, kind.name())
		f.requireListed(`north +Ready +\S+ ago +0 +` + regexp.QuoteMeta(kind.name()))
		f.up("").annotate(namespaces, "old", workload.AnnotationSelector+"=name=north")
		f.await("old", "east", "north lacks "+kind.name())
		f.up("").create(namespaces, `{apiVersion: v1, kind: Namespace, metadata: {name: grows, annotations: {`+workload.AnnotationSelector+`: name!=east}}}`)
		f.await("grows", "north", "")

		// Another cannot discover it for a while.
		west.syncer.Stop()
		failing := west.syncer.Downstream.Add(proxy.Rule{Match: proxy.Match{Discovery: true, Group: kind.Group}, Action: proxy.Status(503)})
		west.syncer.Start()
		west.target.AwaitCondition(workload.ConditionAPIsCompatible, corev1.ConditionFalse, kind.name())
		f.requireListed(`west .* ago +0 +` + regexp.QuoteMeta(kind.name()))
		f.up("grows").create(widgets, kind.objectYAML("w", "{size: 1}"))
		f.await("grows", "north", "north does not serve "+kind.name())
		f.up("grows").awaitText(widgets, "w", syncError, "does not serve this kind")
		failing.Remove()
		f.await("grows", "west", "")
		west.down("grows").awaitObject(widgets, "w")
		f.up("grows").await(widgets, "w", "{.metadata.finalizers[*]}"+syncError, west.target.Finalizer())
		north.syncer.AwaitReady()
		east.requireNoDeletes()
	}, framework.EarlyStart)
}

func TestV011DrainsAndFailsOver(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		f := newFleet(t, env)
		west := f.join("west", env.Cluster)
		f.bind()
		f.run("shop")
		east := f.join("east", env.NewPrivateCluster())
		east.target.AwaitCondition(workload.ConditionAPIsCompatible, corev1.ConditionTrue, "")
		scale := func(replicas string) {
			f.up("shop").patch(deployments, "web", `{"spec":{"replicas":`+replicas+`}}`)
		}

		pluginSays(t, env.Location.Client, "drain west --wait --timeout=2m", "evicts every namespace", "west drained")
		framework.Must(t, west.down("shop").lacks(deployments, "web")())
		scale("2")
		f.up("shop").await(deployments, "web", "{.status.readyReplicas} {.metadata.finalizers[*]}", "2 "+east.target.Finalizer())
		f.requireListed(`(?s)east +Ready +\S+ ago +2 .*west +Ready,Draining +\S+ ago +0 `)

		env.Location.Plugin("uncordon", "west")
		east.syncer.Kill()
		scale("3")
		framework.Within(t, 2*framework.Patience, "it fails over", west.down("shop").has(deployments, "web", "{.status.readyReplicas}", "3"))
		east.syncer.Start()
		f.up("shop").await(deployments, "web", "{.status.readyReplicas} {.metadata.finalizers[*]}", "3 "+west.target.Finalizer())
		framework.Must(t, east.down("shop").lacks(deployments, "web")())
	}, framework.EarlyStart)
}

func TestV011NamespaceRunsOnTwoTargetsAtOnce(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		f := newFleet(t, env)
		west, east := f.join("west", env.Cluster), f.join("east", env.Cluster)
		f.bind(selectTarget(t, env, "west")...)
		f.tenant.Bind(selectTarget(t, env, "east")...)
		up := f.up("default")
		up.create(deployments, deploymentYAML("web", 2))
		up.create(configMaps, configMapYAML("settings", "blue"))
		for _, s := range f.members {
			s.down("default").awaitObject(configMaps, "settings")
			s.down("default").await(deployments, "web", "{.status.readyReplicas}", "2")
			// With two targets kcp keeps each one's status in an annotation.
			up.awaitText(deployments, "web", `{.metadata.annotations.diff\.syncer\.internal\.kcp\.io/`+s.target.Key()+`}`, `"readyReplicas":2`)
		}
		west.requireQuietRestart()
		up.delete(deployments, "web")
		up.delete(configMaps, "settings")
		up.awaitGone(deployments, "web")
		up.awaitGone(configMaps, "settings")
		west.down("default").awaitGone(configMaps, "settings")
		east.down("default").awaitGone(configMaps, "settings")
		framework.Must(t, errors.Join(west.down("default").lacks(deployments, "web")(), east.down("default").lacks(deployments, "web")()))
	})
}
