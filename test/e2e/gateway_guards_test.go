//go:build e2e

package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/tunnel"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

const logReader = `
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader}, rules: [
  {nonResourceURLs: [/], verbs: [access]}, {apiGroups: [""], resources: [pods, pods/log, pods/exec], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: reader},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader},
  subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: ` + servers.UserName + `}]}`

func (s gatewayScene) requireNoStreamsSince(since time.Time) {
	s.t.Helper()
	if paths := s.streamsSince(since); len(paths) > 0 {
		s.t.Errorf("the cluster was asked for %v", paths)
	}
}

func kcpDecidesWhoMay(s gatewayScene) {
	s.tenant.Apply(logReader)
	const pod = "/api/v1/namespaces/default/pods/same/"
	for replica := range s.gateway.Replicas {
		reader, stranger := s.gateway.Through(replica, s.tenant.AsUser().Access), s.gateway.Through(replica, s.other.AsUser().Access)
		admin, nobody, wrong, byKey := s.gateway.Through(replica, s.tenant.Access), reader, reader, stranger
		nobody.Token, wrong.Token = "", "wrong"
		byKey.URL = s.gateway.Replicas[replica].URL + "/gateway/targets/" + s.target.Key() + "/clusters/" + s.other.Cluster
		awaitAnswer(s.t, reader, sameLog, servers.SimulatedLog)
		awaitAnswer(s.t, nobody, sameLog, servers.SimulatedLog,
			"Sec-WebSocket-Protocol", "base64url.bearer.authorization.k8s.io."+base64.RawURLEncoding.EncodeToString([]byte(reader.Token)))

		began := time.Now()
		for name, c := range map[string]struct {
			access             servers.Access
			method, path, code string
			headers            []string
		}{
			"no credentials":          {nobody, "GET", sameLog, "401", nil},
			"a wrong token":           {wrong, "GET", sameLog, "401", nil},
			"exec":                    {reader, "POST", pod + "exec?command=id", "403", nil},
			"exec by GET":             {reader, "GET", pod + "exec?command=id", "403", []string{"Connection", "Upgrade", "Upgrade", "websocket"}},
			"attach":                  {reader, "POST", pod + "attach", "403", nil},
			"port-forward":            {reader, "POST", pod + "portforward", "403", nil},
			"proxy":                   {reader, "GET", pod + "proxy/", "403", nil},
			"debug":                   {reader, "PATCH", pod + "ephemeralcontainers", "403", nil},
			"events":                  {reader, "GET", "/api/v1/namespaces/default/events", "403", nil},
			"metrics":                 {reader, "GET", "/apis/metrics.k8s.io/v1beta1/namespaces/default/pods", "403", nil},
			"another workspace":       {stranger, "GET", sameLog, "403", nil},
			"as a replica":            {byKey, "GET", sameLog, "403", nil},
			"impersonating":           {stranger, "GET", sameLog, "403", []string{"Impersonate-User", "admin", "Impersonate-Group", "system:masters"}},
			"impersonating the weak":  {admin, "POST", pod + "exec?command=id", "403", []string{"Impersonate-User", servers.UserName}},
			"naming a user":           {nobody, "GET", sameLog, "401", []string{"X-Remote-User", "admin", "X-Remote-Group", "system:masters"}},
			"naming a user otherwise": {stranger, "GET", sameLog, "403", []string{"X-Remote-User", "admin", "X-Remote-Group", "system:masters"}},
		} {
			if answer := ask(s.t, c.access, c.method, c.path, c.headers...); !strings.HasPrefix(answer, c.code) {
				s.t.Errorf("%s, at replica %d: got %s, want %s", name, replica, answer, c.code)
			}
		}
		s.requireNoStreamsSince(began)
		// The cluster would refuse the syncer, had the header reached it.
		awaitAnswer(s.t, admin, sameLog, servers.SimulatedLog, "Impersonate-User", servers.UserName)
	}
}

// operatorsPod is in the tenant's namespace in the cluster, and is not the tenant's.
func (s gatewayScene) operatorsPod(name string) string {
	s.down("default").create(pods, strings.Replace(samePod, "same", name, 1))
	s.down("default").await(pods, name, "{.status.phase}", "Running")
	return name
}

func mirrorsPickNothing(s gatewayScene) {
	up, tenant, name := s.up("default"), s.gateway.Through(0, s.tenant.Access), s.operatorsPod("operators")
	began, others := time.Now(), s.downOf(s.other, "default")
	for forged, uid := range map[string]string{name: string(s.down("default").get(pods, name).GetUID()), "theirs": string(others.get(pods, "same").GetUID())} {
		up.create(pods, `{apiVersion: v1, kind: Pod, spec: {containers: [{name: app, image: app}]}, metadata: {name: `+forged+`,
  labels: {`+workload.LabelMirror+`: `+s.target.Key()+`}, annotations: {`+workload.AnnotationCluster+`: `+s.other.Cluster+`, `+
			workload.AnnotationMirror+`: '{"target":"other","name":"`+forged+`","uid":"`+uid+`"}'}}}`)
		if answer := ask(s.t, tenant, http.MethodGet, "/api/v1/namespaces/default/pods/"+forged+"/log"); !strings.HasPrefix(answer, "40") {
			s.t.Errorf("the forged mirror %s gives %s", forged, answer)
		}
	}
	s.requireNoStreamsSince(began)

	up.annotate(pods, "same", workload.AnnotationCluster+"="+s.other.Cluster)
	requireTexts(s.t, ask(s.t, tenant, http.MethodGet, sameLog), servers.SimulatedLog)
	if paths := s.streamsSince(began); len(paths) != 1 || !strings.Contains(paths[0], s.down("default").namespace) {
		s.t.Errorf("an edited pod leads to %v", paths)
	}
}

func pathsLeadNowhereElse(s gatewayScene) {
	began, tenant, theirs := time.Now(), s.gateway.Through(0, s.tenant.Access), s.downOf(s.other, "default").namespace
	const v1 = "/api/v1/namespaces/"
	for _, path := range []string{
		v1 + theirs + "/pods/same/log", v1 + "default/../" + theirs + "/pods/same/log", v1 + "..%2F" + theirs + "/pods/same/log",
		v1 + "default/pods/..%2F..%2F" + theirs + "%2Fpods%2Fsame/log", v1 + "default/pods/%2E%2E/log", v1 + "default/pods//log", v1 + "/pods/same/log",
		v1 + "default/pods/same%3Fx/log", v1 + "default/pods/same/log/../exec", v1 + "default/pods/same/log%2F..%2Fexec",
		v1 + "default/pods/same/proxy/../../../secrets", v1 + "default/pods/same/proxy/%2e%2e/%2E%2E/x", v1 + "default/pods/same/proxy/..%2F..%2Fx",
		v1 + "default/pods/same:80%2F..%2Fx/proxy/", v1 + "default/services/kubernetes/proxy/", "/api/v1/nodes/simulated/proxy/logs",
	} {
		if answer := ask(s.t, tenant, http.MethodGet, path); strings.HasPrefix(answer, "2") || strings.HasPrefix(answer, "5") {
			s.t.Errorf("%s gives %s", path, answer)
		}
	}
	s.requireNoStreamsSince(began)
}

func onlyItsSyncerGetsATunnel(s gatewayScene) {
	east := s.env.Register(framework.TargetOptions{Name: "east", Lean: true, Resources: []string{"pods", "replicasets"}, Flags: s.gateway.SyncFlags()})
	defer s.env.Location.Plugin("detach", "east", "--force")
	dial := func(token string, target workload.Identity) error {
		access := servers.Access{URL: s.gateway.Replicas[0].URL, CA: s.gateway.Authority.PEM, Token: token}
		client, err := kube.Connect(kube.ConnectionConfig{Kubeconfig: s.env.NewClient(access).Kubeconfig, HTTP1: true})
		framework.Must(s.t, err)
		listener, err := tunnel.Dial(s.t.Context(), client, target)
		if err == nil {
			err = listener.Close()
		}
		return err
	}
	token := syncerAccess(s.env, east).Access.Token
	framework.Eventually(s.t, "a syncer gets its own tunnel", func() error { return dial(token, east.Identity) })
	for name, err := range map[string]error{
		"another target's syncer": dial(token, s.target.Identity), "a tenant": dial(s.env.KCP.UserToken, s.target.Identity), "nobody": dial("", s.target.Identity),
		"a path for a cluster": dial(s.env.KCP.Admin.Token, workload.Identity{Cluster: s.env.Location.Path, Name: "west"}),
	} {
		if status, refused := kube.StatusOf(err); !refused || status.Code >= http.StatusInternalServerError {
			s.t.Errorf("%s is answered with %v", name, err)
		}
	}
}

// syncerServesOnlyTenants puts the test itself in the gateway's place.
func syncerServesOnlyTenants(s gatewayScene) {
	s.gateway.Stop()
	pair, err := s.gateway.Authority.Server()
	framework.Must(s.t, err)
	certificate, err := tls.X509KeyPair(pair.Certificate, pair.Key)
	framework.Must(s.t, err)
	listener, err := net.Listen("tcp", strings.TrimPrefix(s.gateway.Replicas[0].URL, "https://"))
	framework.Must(s.t, err)
	defer listener.Close()
	tunnels := make(chan *tunnel.Tunnel, 1)
	go http.Serve(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}}), //nolint:errcheck // It ends with the listener.
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if accepted, err := tunnel.Accept(w, r); err == nil {
				tunnels <- accepted
			}
		}))
	var syncer kube.Client
	select {
	case accepted := <-tunnels:
		defer accepted.Close()
		syncer = kube.Client{URL: "http://syncer", Transport: accepted}
	case <-time.After(framework.Patience):
		s.t.Fatal("the syncer did not dial")
	}
	get := func(path string) error {
		body, err := kube.Open(s.t.Context(), syncer, path, nil)
		if err == nil {
			err = body.Close()
		}
		return err
	}
	workspace := "/clusters/" + s.tenant.Cluster
	framework.Must(s.t, get(workspace+sameLog))

	began, own, real := time.Now(), s.target.Namespace(), s.down("default").namespace
	resolver := place{s.t, s.env.Cluster.Client, own}.awaitLabelled(pods, "app="+s.target.Resolver(), 2)[0].GetName()
	for _, path := range []string{
		"/api/v1/namespaces/" + real + "/pods/same/log", "/api/v1/secrets", workspace + "/api/v1/namespaces/default/secrets", "/clusters/*" + sameLog,
		workspace + "/api/v1/namespaces/" + real + "/pods/same/log", workspace + "/api/v1/namespaces/" + own + "/pods/" + resolver + "/log",
		workspace + "/api/v1/namespaces/default/pods/" + s.operatorsPod("agent") + "/log", "/clusters/" + s.env.Location.Cluster + sameLog,
		workspace + "/api/v1/namespaces/default/pods/same/proxy/../../../secrets", workspace + "/api/v1/namespaces/default/services/kubernetes/proxy/",
		workspace + "/api/v1/namespaces/default/pods/same/eviction", workspace + "/api/v1/namespaces/default/pods/same",
	} {
		if status, refused := kube.StatusOf(get(path)); !refused || status.Code >= http.StatusInternalServerError {
			s.t.Errorf("%s is answered with %+v", path, status)
		}
	}
	s.requireNoStreamsSince(began)
}
