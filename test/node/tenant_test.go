//go:build node

package node

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

// application has its port 8080 exposed, through which the test gives orders, and its port 9090 not.
const application = `
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: owner, namespace: shop}, data: {name: TENANT}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader, namespace: shop}, rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: reader, namespace: shop}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
subjects: [{kind: ServiceAccount, name: default, namespace: shop}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: shop}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - {name: web, image: "IMAGE", args: ["8080", "9090"], env: [{name: WHO, value: TENANT}, {name: FIRST_LOOKUP, value: web}],
         volumeMounts: [{name: data, mountPath: /data}]}
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
---
apiVersion: v1
kind: Service
metadata: {name: door, namespace: shop}
spec: {type: NodePort, ipFamilyPolicy: RequireDualStack, selector: {app: web}, ports: [{port: 80, targetPort: 8080, nodePort: NODE_PORT}]}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec: {ipFamilyPolicy: RequireDualStack, selector: {app: web}, ports: [{name: http, port: 9090}]}
`

// tenant is a workspace that runs the application.
type tenant struct {
	*framework.Workspace
	probe
	name, dataFile string
}

func (s *site) newTenant(name string, nodePort int) *tenant {
	s.env.Cluster.Apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: ` + name + `},
  spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Mi}, hostPath: {path: /volumes}}}`)
	t := &tenant{Workspace: s.env.NewTenant(), probe: probeAt(servers.NodeIPv4, nodePort), name: name, dataFile: "/data/" + name}
	t.Apply(strings.NewReplacer("TENANT", name, "IMAGE", probeImage, "NODE_PORT", fmt.Sprint(nodePort)).Replace(application))
	t.Kubectl("rollout", "status", "deployment/web", "-n", "shop")
	return t
}

// field returns a JSONPath of an object as the tenant sees it.
func (t *tenant) field(namespace, object, path string) string {
	return t.Kubectl("get", object, "-n", namespace, "-o", "jsonpath="+path)
}

// copied returns a JSONPath of a tenant's objects in the cluster.
func (s *site) copied(t *tenant, namespace, objects, path string) string {
	return s.env.Cluster.Kubectl("get", objects, "-n", s.target.DownstreamNamespace(t.Workspace, namespace), "-o", "jsonpath="+path)
}

// probe is the URL of a pod that runs the command in ./probe.
type probe string

func probeAt(host string, port int) probe {
	return probe("http://" + net.JoinHostPort(host, fmt.Sprint(port)))
}

// ask takes the query as names and values in turn. A failure starts with "error: ".
func (p probe) ask(path string, pairs ...string) string {
	query := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		query.Set(pairs[i], pairs[i+1])
	}
	// Each request is a new connection, for the network policies to judge.
	transport := &http.Transport{DisableKeepAlives: true, DialContext: (&net.Dialer{Timeout: 5 * time.Second}).DialContext}
	response, err := (&http.Client{Transport: transport, Timeout: time.Minute}).Get(string(p) + path + "?" + query.Encode())
	if err != nil {
		return "error: from outside: " + err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "error: from outside: " + err.Error()
	}
	return string(body)
}

// noSuchHost is lookUp's answer for NXDOMAIN.
const noSuchHost = "no such host"

func (p probe) lookUp(kind, name, over string) string {
	answer := p.ask("/lookup", "type", kind, "name", name, "over", over)
	if strings.HasSuffix(answer, noSuchHost) {
		return noSuchHost
	}
	return answer
}

// get has the pod fetch a path from an address.
func (p probe) get(host string, port int, path string) string {
	return p.ask("/get", "url", string(probeAt(host, port))+path)
}
