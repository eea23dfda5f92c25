//go:build bench

package bench

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/process"
	"github.com/syncer/syncer/test/framework/servers"
)

// simulated stands where the report names a generation of kcp.
const simulated = "simulated"

// simulation is our real program between two API servers in memory, which hold more workspaces than a real kcp could here.
type simulation struct {
	t            *testing.T
	dir          string
	kcp, cluster *testrig.Server
	args         []string
	probe        kube.Key
	// requests leaves out watches.
	requests, copies atomic.Int64
}

func newSimulation(t *testing.T, workspaces int) *simulation {
	dir, err := servers.NewRunDir("simulation")
	framework.Must(t, err)
	s := &simulation{t: t, dir: dir, kcp: testrig.NewServer(), cluster: testrig.NewServer()}
	s.cluster.Fail(func(r testrig.Request) *apierrors.StatusError {
		if r.Verb == "apply" {
			s.copies.Add(1)
		}
		return nil
	})
	kcpURL := s.serve("from", s.kcp)
	s.serve("to", s.cluster)
	s.kcp.Put(testrig.West, "{}")
	s.kcp.Put(kube.Key{Resource: kube.Namespaces, Cluster: testrig.Location, Name: "default"}, "{}")
	s.kcp.Put(testrig.Export, "spec: {}")
	s.kcp.Put(testrig.Export.Sibling(testrig.EndpointSlices, workload.ExportName), "status: {endpoints: [{url: '"+kcpURL+"/services/shard'}]}")
	s.args = append(s.args, "--from-cluster="+testrig.Location, "--sync-target-name=west", "--sync-target-uid="+string(s.kcp.Get(testrig.West).UID))
	for i := range workspaces {
		s.addWorkspace(fmt.Sprint("tenant", i))
	}
	return s
}

func (s *simulation) addWorkspace(cluster string) {
	const claims = `[{state: Accepted, all: true, resource: namespaces}, {state: Accepted, all: true, resource: configmaps},
  {state: Accepted, all: true, resource: secrets}, {state: Accepted, all: true, resource: serviceaccounts}]`
	s.kcp.Put(kube.Key{Resource: kube.APIBindings, Cluster: cluster, Name: workload.ExportName},
		"{spec: {permissionClaims: "+claims+"}, status: {appliedPermissionClaims: "+claims+", apiExportClusterName: location}}")
	s.kcp.Put(kube.Key{Resource: kube.Namespaces, Cluster: cluster, Name: tenantNamespace}, "{}")
	for _, object := range spread(workPrefix, scaleObjects, []string{cluster}, kube.Secrets, kube.ConfigMaps) {
		s.probe = kube.Key{Resource: object.resource, Cluster: cluster, Namespace: tenantNamespace, Name: object.name}
		s.kcp.Put(s.probe, string(object.manifest()))
	}
}

// simulatedRights leave out the features whose kinds the servers lack.
var simulatedRights = regexp.MustCompile(`"(leases|namespaces|networkpolicies|resourcequotas)"`)

// serve gives the syncer a kubeconfig for one side, and returns that side's URL.
func (s *simulation) serve(side string, backend *testrig.Server) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !r.URL.Query().Has("watch") {
			s.requests.Add(1)
		}
		if strings.HasSuffix(r.URL.Path, "/selfsubjectaccessreviews") {
			review, _ := io.ReadAll(r.Body)
			fmt.Fprintf(w, `{"status":{"allowed":%t}}`, simulatedRights.Match(review))
		} else if response, err := backend.RoundTrip(r); err == nil {
			defer response.Body.Close()
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(response.StatusCode)
			_, _ = flushing{w}.Write(nil)
			_, _ = io.Copy(flushing{w}, response.Body)
		}
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	s.t.Cleanup(server.Close)
	file, ca := filepath.Join(s.dir, side+".kubeconfig"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	framework.Must(s.t, servers.Access{URL: server.URL, CA: ca, Token: "token"}.WriteKubeconfig(file))
	s.args = append(s.args, "--"+side+"-kubeconfig="+file)
	return server.URL
}

type flushing struct{ w http.ResponseWriter }

func (f flushing) Write(data []byte) (int, error) {
	defer http.NewResponseController(f.w).Flush()
	return f.w.Write(data)
}

func (s *simulation) start(replica string) *process.Process {
	return s.run(replica, framework.SyncerProgram(), slices.Concat([]string{"--listen-address="}, strings.Fields(*ourFlags), s.args)...)
}

// run starts a program as if in a pod of that name.
func (s *simulation) run(pod, program string, args ...string) *process.Process {
	started, err := process.Start(process.Config{
		Path: program, Args: args, Env: []string{"NAMESPACE=" + testrig.OwnNamespace, "POD_NAME=" + pod}, Log: filepath.Join(s.dir, pod+".log"),
	})
	framework.Must(s.t, err)
	s.t.Cleanup(started.Kill)
	return started
}

func (s *simulation) usage(p *process.Process) process.Usage {
	used, err := p.Usage()
	framework.Must(s.t, err)
	return used
}

func (s *simulation) awaitCopies(count int64) {
	if !await(longest, func() bool { return s.copies.Load() >= count }) {
		s.t.Fatalf("%d of %d copies were written; the logs are in %s", s.copies.Load(), count, s.dir)
	}
}

// timeEdit makes an edit as soon as the syncer has sent a few requests. Nothing else needs a write.
func (s *simulation) timeEdit() time.Duration {
	began, before := time.Now(), s.copies.Load()
	time.Sleep(editDelay)
	s.kcp.Put(s.probe, fmt.Sprintf("data: {edit: %s%d}", editPrefix, editNumbers.Add(1)))
	s.awaitCopies(before + 1)
	return time.Since(began)
}

func measureSimulated(t *testing.T, workspaces int) (figures scaleFigures) {
	s := newSimulation(t, workspaces)
	began, first := time.Now(), s.start("first")
	s.awaitCopies(int64(workspaces * scaleObjects))
	figures.sync, figures.syncing = time.Since(began), s.usage(first)
	figures.idle = idleRate(func() int { return int(s.requests.Load()) })

	framework.Must(t, first.Terminate(time.Minute))
	second := s.start("second")
	figures.afterRestart = s.timeEdit()
	s.start("standby")
	time.Sleep(standbyTime)
	figures.restarted = s.usage(second)
	framework.Must(t, second.Terminate(time.Minute))
	figures.afterHandover = s.timeEdit()
	return figures
}
