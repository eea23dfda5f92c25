//go:build e2e

package e2e

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/syncer/syncer/internal/diagnose"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

// tracer is a tenant who is an admin of their own workspace, and has no right in the location.
type tracer struct {
	check
	user *framework.Client
}

func (c tracer) trace(object ...string) diagnosis {
	return diagnosis{c.t, c.user, append([]string{"trace", "-n", c.up.namespace}, object...)}
}

func (c tracer) fix(f diagnose.Finding) { paste(c.t, c.user, f.Fix) }

func TestTraceExplainsAnObjectToItsTenant(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		options := sceneOptions{resources: []string{"pods", "replicasets"}}
		if env.IsV011() {
			options.resources = nil
		}
		s := newScene(t, env, options)
		grantUser(s.tenant.Client, `[{nonResourceURLs: ["*"], verbs: ["*"]}, {apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]`)
		user := s.tenant.AsUser()
		as := func(run func(tracer)) func(check) { return func(c check) { run(tracer{c, user}) } }
		all := checks{"well": as(traceHealthyObjects), "kinds": as(traceWhatIsNotSynced), "errors": as(traceErrors), "held": as(traceDeletion)}
		if !env.IsV011() {
			all["unplaced"], all["pods"] = as(tracePlacement), as(tracePodWarnings)
		}
		all.run(s)
		s.act("a missing route and a stopped syncer", func(s *scene) { traceOutage(tracer{newCheck(s, "outage"), user}) })
	})
}

func traceHealthyObjects(c tracer) {
	c.up.create(deployments, deploymentYAML("web", 2))
	c.trace("deployment/web").finds(diagnose.OK, "status", "2 of 2 replicas ready")
	for _, object := range [][]string{{"deploy", "web"}, {"Deployments.apps/Web"}, {"deployment.v1.apps/web"}, {"ns/well"}} {
		c.trace(object...).exits(0)
	}
	where := c.trace("deploy/web").finds(diagnose.Skipped, "downstream")
	if found := paste(c.t, c.env.Cluster.Client, where.Inspect, "CLUSTER=default"); !strings.HasPrefix(found, c.down.namespace+" ") || strings.Count(found, "\n") != 1 {
		c.t.Errorf("the operator's command finds %q, want %s", found, c.down.namespace)
	}
	diagnosis{c.t, c.tenant.Client, c.trace("deploy/web").args}.finds(diagnose.OK, "downstream", "west", c.down.namespace)
	if !c.env.IsV011() {
		c.trace("deploy/web").finds(diagnose.OK, "pods", "2 of 2")
		pod := c.up.awaitLabelled(pods, "app=web", 2)[0]
		owner := c.trace("po", pod.GetName()).finds(diagnose.OK, "mirror", "read-only", "west")
		if output := paste(c.t, c.user, owner.Inspect); !strings.Contains(output, "image of a ReplicaSet") {
			c.t.Errorf("tracing the mirror's owner prints %s", output)
		}
	}

	const password = "correct-horse"
	c.apply(`{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: ` + password + `}}`)
	c.down.awaitObject(secrets, "login")
	for _, format := range []string{"", "json"} {
		output := c.user.Plugin(c.trace("secret/login", "--output="+format).args...)
		if strings.Contains(output, password) || strings.Contains(output, base64.RawStdEncoding.EncodeToString([]byte(password))) {
			c.t.Errorf("the Secret's data is in %s", output)
		}
	}
}

func traceWhatIsNotSynced(c tracer) {
	c.trace("deploy/nothing").finds(diagnose.Failed, "object", "does not exist in namespace kinds")
	c.trace("gadget/g").finds(diagnose.Failed, "kind", "no such kind")
	c.trace("role/r").finds(diagnose.Failed, "kind", "stay in kcp")
	pluginRefuses(c.t, c.user, "trace web", "KIND/NAME")

	unbound := c.env.NewWorkspace()
	lost := diagnosis{c.t, unbound.Client, []string{"doctor"}}
	paste(c.t, unbound.Client, lost.finds(diagnose.Failed, "binding", "binds no location").Fix, "LOCATION="+c.env.Location.Path)
	lost.exits(0)
}

func traceErrors(c tracer) {
	web := c.trace("deploy/web", "--stuck-after=0")
	c.up.create(deployments, deploymentYAML("web", 1))
	web.exits(0)
	c.up.patch(deployments, "web", annotationPatch(workload.AnnotationPaused, "true"))
	c.up.patch(deployments, "web", setImage("app:2"))
	web.finds(diagnose.Warning, "status", "waits for the pause")
	c.fix(web.finds(diagnose.Warning, "paused"))
	c.down.await(deployments, "web", imageField, "app:2")

	c.up.patch(deployments, "web", `{"spec":{"selector":{"matchLabels":{"tier":"a"}},"template":{"metadata":{"labels":{"tier":"a"}}}}}`)
	diagnosis{c.t, c.user, []string{"doctor"}}.finds(diagnose.Failed, "object", "errors/deployments.apps/web", "immutable")
	c.fix(web.finds(diagnose.Failed, "sync", "spec.selector", "immutable"))
	web.exits(0)
}

func traceDeletion(c tracer) {
	web := c.trace("svc/web", "--stuck-after=1s")
	c.syncedNow(c.up.namespace, services, serviceYAML("web", "ClusterIP"))
	c.down.patch(services, "web", `{"metadata":{"finalizers":["example.com/there"]}}`)
	c.kubectl(`patch service web --type=json --patch=[{"op":"add","path":"/metadata/finalizers/-","value":"example.com/here"}]`)
	c.up.delete(services, "web")
	c.trace("svc/web", "--stuck-after=1h").exits(4)
	web.finds(diagnose.Failed, "deletion", "held by", "its copy", "example.com/there")
	c.fix(web.finds(diagnose.Failed, "deletion", "example.com/here", "not a syncer's"))
	c.up.require(services, "web", "{.metadata.finalizers[*]}", c.target.Finalizer())
	c.down.patch(services, "web", `{"metadata":{"finalizers":null}}`)
	web.finds(diagnose.Failed, "object", "does not exist")
}

func tracePlacement(c tracer) {
	c.up.namespace = "picky"
	c.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: picky, annotations: {` + workload.AnnotationSelector + `: region=moon}}}`)
	c.up.create(deployments, deploymentYAML("web", 1))
	c.fix(c.trace("deploy/web").finds(diagnose.Failed, "placement", "region=moon"))
	c.trace("deploy/web").exits(0)
}

func tracePodWarnings(c tracer) {
	c.up.create(deployments, strings.Replace(deploymentYAML("web", 1), "metadata: {labels: {", `metadata: {labels: {`+framework.ManualPod+`: "true", `, 1))
	pod := c.down.awaitLabelled(pods, "app=web", 1)[0]
	c.down.patch(pods, pod.GetName(), `{"status":{"containerStatuses":[{"name":"app","image":"app:1","imageID":"","ready":false,"restartCount":0,
  "state":{"waiting":{"reason":"ErrImagePull","message":"manifest \u001b[2Junknown"}}}]}}`, "status")
	c.trace("deploy/web").finds(diagnose.Failed, "health", "ImagePullBackOff")
	c.trace("deploy/web").finds(diagnose.Warning, "pods", pod.GetName(), `ErrImagePull manifest \x1b[2Junknown`)
	if output := c.user.RunPlugin(c.trace("deploy/web").args...).Stdout; !strings.Contains(output, "unknown") || strings.Contains(output, "\x1b") {
		c.t.Errorf("it prints %q", output)
	}
}

func traceOutage(c tracer) {
	web := c.trace("deploy/web", "--stuck-after=3s")
	fault := c.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Resource: "deployments", Writes: true}, Action: proxy.RouteNotFound()})
	c.up.create(deployments, deploymentYAML("web", 1))
	web.finds(diagnose.Failed, "sync", "has not taken it up")
	fault.Remove()
	web.exits(0)

	c.syncer.Stop()
	c.up.patch(deployments, "web", setImage("app:2"))
	web.finds(diagnose.Failed, "status", "has seen generation 1, and not yet 2")
	c.syncer.Start()
	web.exits(0)

	grantUser(c.tenant.Client, `[{nonResourceURLs: [/], verbs: [access]}, {apiGroups: [apps], resources: [deployments], verbs: [get]}]`)
	web.finds(diagnose.Unchecked, "placement", "forbidden")
	web.finds(diagnose.OK, "sync", "taken up")
	web.exits(3)
}
