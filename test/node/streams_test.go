//go:build node

package node

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/pki"
	"github.com/syncer/syncer/test/framework/servers"
)

// gatewayURL is the chart's NodePort.
const gatewayURL = "https://" + servers.NodeIPv4 + ":30443"

// installGateway runs two replicas from the chart, and returns the flags that connect a target.
func installGateway(t *testing.T, env *framework.Env) []string {
	authority, err := pki.NewAuthority()
	framework.Must(t, err)
	pair, err := authority.ServerAt(servers.NodeIPv4)
	framework.Must(t, err)
	file := func(name string, data []byte) string {
		framework.Must(t, os.WriteFile(filepath.Join(env.Dir, name), data, 0o600))
		return filepath.Join(env.Dir, name)
	}
	env.Cluster.Kubectl("create", "namespace", "gateway")
	env.Cluster.Kubectl("label", "namespace", "gateway", "pod-security.kubernetes.io/enforce=restricted")
	env.Cluster.Kubectl("create", "secret", "tls", "kcp-gateway-tls", "-n", "gateway", "--cert", file("tls.crt", pair.Certificate), "--key", file("tls.key", pair.Key))
	env.Cluster.Helm("install", "kcp-gateway", servers.Path("deploy", "gateway", "chart"), "-n", "gateway",
		"--set=image="+firstImage+",kcp.server="+env.KCP.Admin.URL+",service.type=NodePort,service.nodePort=30443",
		"--set-file=kcp.ca="+file("kcp-ca.crt", env.KCP.Admin.CA))
	return []string{"--gateway=" + gatewayURL, "--gateway-ca-file=" + file("gateway-ca.crt", authority.PEM)}
}

// connected returns a tenant's client after `workload connect`, once the tunnel is up.
func (s *site) connected(t *tenant) *framework.Client {
	client := s.env.NewClient(t.Access)
	client.Plugin("connect")
	s.await("a command in the pod", t.name+"\n", func() string {
		output, err := client.TryKubectl("exec", "-n", "shop", "deployment/web", "--", "busybox", "sh", "-c", "echo $WHO")
		if err != nil {
			return err.Error()
		}
		return output
	})
	return client
}

// session runs kubectl in the namespace shop, over one of the two protocols.
type session struct {
	*site
	client *framework.Client
	env    []string
}

func (s session) run(stdin string, args ...string) framework.Result {
	return s.client.Run(framework.Command{Path: servers.KubeTool("kubectl"), Args: append([]string{"-n", "shop"}, args...), Env: s.env, Stdin: stdin})
}

func (s session) says(want, stdin string, args ...string) {
	s.Helper()
	if result := s.run(stdin, args...); result.Err != nil || !regexp.MustCompile(want).MatchString(result.Stdout) {
		s.Errorf("kubectl %v gives %q and %v, want %s", args, result.Stdout, result.Err, want)
	}
}

// start returns the lines of a command that goes on until the step ends.
func (s session) start(args ...string) *bufio.Scanner {
	command := exec.CommandContext(s.Context(), servers.KubeTool("kubectl"), append([]string{"-n", "shop"}, args...)...)
	command.Env = append([]string{"KUBECONFIG=" + s.client.Kubeconfig, "HOME=" + s.TempDir()}, s.env...)
	output, err := command.StdoutPipe()
	framework.Must(s, errors.Join(err, command.Start()))
	timeout := time.AfterFunc(patience, func() { output.Close() })
	s.Cleanup(func() { timeout.Stop(); _ = command.Wait() }) // The context has killed it.
	return bufio.NewScanner(output)
}

func checkStreams(s *site) {
	client := s.connected(s.alice)
	over := func(s *site, websockets string) session {
		return session{s, client, []string{"KUBECTL_REMOTE_COMMAND_WEBSOCKETS=" + websockets, "KUBECTL_PORT_FORWARD_WEBSOCKETS=" + websockets}}
	}
	// The API server resets a WebSocket whose reader, as a slow node's syncer is, has not caught up by the client's next ping.
	// So only what fits the sockets' buffers is sure to arrive.
	s.step("WebSocket", func(s *site) { checkProtocol(over(s, "true"), 48<<10) })
	s.step("SPDY", func(s *site) { checkProtocol(over(s, "false"), 1<<20) })
	s.step("logs", func(s *site) { checkLogs(session{s, client, nil}) })
	s.step("terminal", checkTerminal)
	s.step("proxy", func(s *site) { checkProxy(session{s, client, nil}) })
	s.step("debug", func(s *site) { checkDebug(session{s, client, nil}) })
	s.step("helm test", func(s *site) {
		client.Helm("install", "tested", servers.Path("test", "node", "testdata", "chart"), "-n", "shop", "--set=image="+probeImage)
		if output := client.Helm("test", "tested", "-n", "shop", "--logs"); !strings.Contains(output, "the test ran") {
			s.Errorf("helm says:\n%s", output)
		}
		client.Helm("uninstall", "tested", "-n", "shop")
		client.Kubectl("delete", "pod", "tested", "-n", "shop")
	})
}

func (s session) pod() string {
	return s.alice.field("shop", "pods", `{.items[?(@.metadata.labels.app=="web")].metadata.name}`)
}

func checkProtocol(s session, fileSize int) {
	s.says("^from stdin$", "from stdin", "exec", "-i", "deployment/web", "--", "busybox", "cat")
	failed := s.run("", "exec", "deployment/web", "--", "busybox", "sh", "-c", "echo oh >&2; exit 7")
	if exit, _ := errors.AsType[*exec.ExitError](failed.Err); exit == nil || exit.ExitCode() != 7 || !strings.HasPrefix(failed.Stderr, "oh\n") {
		s.Errorf("a command that fails gives %+v", failed)
	}

	sent, back, data := filepath.Join(s.TempDir(), "sent"), filepath.Join(s.TempDir(), "back"), make([]byte, fileSize)
	_, _ = rand.Read(data) // It never fails.
	framework.Must(s, os.WriteFile(sent, data, 0o600))
	s.says("", "", "cp", sent, s.pod()+":/data/copied")
	s.says("", "", "cp", s.pod()+":/data/copied", back)
	if got, err := os.ReadFile(back); !bytes.Equal(got, data) {
		s.Errorf("a file came back with %d bytes and %v", len(got), err)
	}

	for _, to := range []string{"service/web", s.pod()} {
		lines := s.start("port-forward", "--address=127.0.0.1", to, ":9090")
		lines.Scan()
		if got := probe("http://" + regexp.MustCompile(`127\S+`).FindString(lines.Text())).ask("/whoami"); got != s.alice.name {
			s.Errorf("after %q, %s answers %q", lines.Text(), to, got)
		}
	}
	s.says("got typed", "typed\n", "run", "once", "-i", "--rm", "--restart=Never", "--image="+probeImage, "--pod-running-timeout=5m",
		"--command", "--", "busybox", "sh", "-c", "read line; echo got $line")
}

const talkers = `
apiVersion: v1
kind: Pod
metadata: {name: talker, namespace: shop, labels: {role: talker}}
spec:
  terminationGracePeriodSeconds: 0
  containers:
  - {name: quiet, image: "` + probeImage + `"}
  - name: loud
    image: "` + probeImage + `"
    command: [busybox, sh, -c, "if [ ! -e /state/ran ]; then echo >/state/ran; echo crashed; exit 1; fi; echo one; echo two; busybox sleep 9999"]
    volumeMounts: [{name: state, mountPath: /state}]
  volumes: [{name: state, emptyDir: {}}]
---
{apiVersion: batch/v1, kind: Job, metadata: {name: job, namespace: shop}, spec: {template: {spec: {restartPolicy: Never,
  containers: [{name: job, image: "` + probeImage + `", command: [busybox, echo, done]}]}}}}
`

func checkLogs(s session) {
	s.client.Apply(talkers)
	s.await("the log", "one\ntwo\n", func() string { return s.run("", "logs", "talker", "-c", "loud").Stdout })
	s.says("^crashed\n$", "", "logs", "talker", "-c", "loud", "--previous")
	s.says("^two\n$", "", "logs", "-l", "role=talker", "-c", "loud", "--tail=1")
	s.says("^one\ntwo\n$", "", "logs", "talker", "-c", "loud", "--since=1h")
	s.await("the log of the last second", "", func() string { return s.run("", "logs", "talker", "-c", "loud", "--since=1s").Stdout })
	followed := s.start("logs", "talker", "-c", "loud", "--follow", "--tail=1")
	followed.Scan()
	s.says("", "", "exec", "talker", "-c", "loud", "--", "busybox", "sh", "-c", "echo three >/proc/1/fd/1")
	if followed.Scan(); followed.Text() != "three" {
		s.Errorf("the followed log goes on with %q", followed.Text())
	}
	s.says("", "", "wait", "job/job", "--for=condition=Complete", "--timeout=4m")
	s.says("^done\n$", "", "logs", "job/job")
	s.says(`Started +.*kubelet`, "", "describe", "pod", "talker")
	s.says("", "", "delete", "pod/talker", "job/job")
	s.await("the pods", "1", func() string {
		return fmt.Sprint(len(strings.Fields(s.copied(s.alice, "shop", "pods", "{.items[*].metadata.name}"))))
	})
}

type sizes chan *remotecommand.TerminalSize

func (s sizes) Next() *remotecommand.TerminalSize { return <-s }

// checkTerminal is a client-go program, since kubectl sends sizes only from a terminal of its own.
func checkTerminal(s *site) {
	gateway, err := clientcmd.BuildConfigFromFlags("", s.connected(s.alice).Kubeconfig)
	framework.Must(s, err)
	address := kubernetes.NewForConfigOrDie(gateway).CoreV1().RESTClient().Post().Namespace("shop").Resource("pods").Name(session{site: s}.pod()).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{TTY: true, Stdin: true, Stdout: true, Command: []string{"busybox", "sh", "-c",
			`for size in "24 80" "50 132"; do until [ "$(busybox stty size 2>/dev/null)" = "$size" ]; do busybox sleep 1; done; echo $size; done`,
		}}, scheme.ParameterCodec).URL()
	overSPDY, spdyErr := remotecommand.NewSPDYExecutor(gateway, "POST", address)
	overWebSocket, websocketErr := remotecommand.NewWebSocketExecutor(gateway, "GET", address.String())
	framework.Must(s, errors.Join(spdyErr, websocketErr))
	for _, executor := range []remotecommand.Executor{overSPDY, overWebSocket} {
		ctx, cancel := context.WithTimeout(s.Context(), patience)
		resized, output := make(sizes, 2), &resizer{}
		resized <- &remotecommand.TerminalSize{Height: 24, Width: 80}
		output.resize = sync.OnceFunc(func() { resized <- &remotecommand.TerminalSize{Height: 50, Width: 132}; close(resized) })
		keyboard, _ := io.Pipe()
		err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Tty: true, Stdin: keyboard, Stdout: output, TerminalSizeQueue: resized})
		if cancel(); err != nil || output.text != "24 80\r\n50 132\r\n" {
			s.Errorf("the terminal showed %q and ended with %v", output.text, err)
		}
	}
}

// resizer resizes the terminal once the first size has shown.
type resizer struct {
	text   string
	resize func()
}

func (r *resizer) Write(data []byte) (int, error) {
	r.text += string(data)
	r.resize()
	return len(data), nil
}

func checkProxy(s session) {
	const base = "/api/v1/namespaces/shop/"
	for _, to := range []string{"pods/" + s.pod() + ":8080", "services/door:80", "services/http:door:80"} {
		s.says("^alice$", "", "get", "--raw", base+to+"/proxy/whoami")
		s.says(`^<a href="[^"]*/namespaces/shop/`+to+`/proxy/whoami">`, "", "get", "--raw", base+to+"/proxy/page")
	}
	if headers := s.run("", "get", "--raw", base+"services/door:80/proxy/headers"); headers.Err != nil || strings.Contains(headers.Stdout, "Bearer") {
		s.Errorf("the pod got %+v", headers)
	}
}

func checkDebug(s session) {
	s.client.Kubectl("run", "bare", "-n", "shop", "--image="+probeImage)
	s.says("", "", "wait", "pod/bare", "--for=condition=Ready", "--timeout=4m")
	for pod, container := range map[string]string{s.pod(): "web", "bare": "bare"} {
		s.says("", "typed\n", "debug", pod, "-i", "--container=tools", "--image="+probeImage, "--target="+container, "--profile=baseline",
			"--", "busybox", "sh", "-c", "read line; echo $line $(busybox head -c 14 /proc/1/cmdline)")
		s.await("what the debug container saw", "typed /ko-app/syncer\n", func() string { return s.run("", "logs", pod, "-c", "tools").Stdout })
	}
	s.says("", "", "delete", "pod/bare")
}
