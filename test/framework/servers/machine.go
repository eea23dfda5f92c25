package servers

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/syncer/syncer/test/framework/process"
)

// RealNodeName is the name of the node in the virtual machine.
const RealNodeName = "real"

// StartRealCluster starts a control plane, CoreDNS, and a node in a virtual machine that holds
// these image archives. Call SetUpNodeNetwork first.
func StartRealCluster(ctx context.Context, dir string, images ...string) (*Cluster, error) {
	c, err := startControlPlane(ctx, clusterConfig{dir: dir, tools: "kube", host: NodeGateway, apiServerFlags: []string{
		"--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
	}})
	if err != nil {
		return nil, err
	}
	if err := c.startMachine(ctx, images); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) startMachine(ctx context.Context, images []string) error {
	tree, disk := filepath.Join(c.dir, "node"), filepath.Join(c.dir, "node.img")
	defer os.Remove(disk) // The machine keeps it open.
	if err := c.writeNodeSettings(tree); err != nil {
		return err
	}
	if err := writeNodeDisk(ctx, disk, tree, images); err != nil {
		return err
	}
	machine, err := newMachine(c.dir, disk)
	if err != nil {
		return err
	}
	machine.ready = nodeReady(c.Admin, RealNodeName)
	coreDNS := &Server{config: process.Config{Path: NodeTool("coredns"), Log: filepath.Join(c.dir, "coredns.log"), Args: []string{"-conf", "node/Corefile"}}}
	c.Machine, c.support = machine, append(c.support, machine, coreDNS)
	return startAll(ctx, coreDNS, machine)
}

func (c *Cluster) writeNodeSettings(tree string) error {
	server, err := url.Parse(c.Admin.URL)
	if err != nil {
		return err
	}
	if err := os.CopyFS(tree, os.DirFS(Path("test", "framework", "servers", "machine"))); err != nil {
		return err
	}
	if err := c.Admin.WriteKubeconfig(filepath.Join(tree, "kubeconfig")); err != nil {
		return err
	}
	return writeFiles(tree, map[string][]byte{"ca.crt": c.Admin.CA, "token": []byte(c.Admin.Token), "port": []byte(server.Port())})
}

// writeNodeDisk makes the machine's second disk, of the settings in tree, the node's programs and the images.
func writeNodeDisk(ctx context.Context, disk, tree string, images []string) error {
	large := map[string]string{
		"kubelet": NodeTool("kubelet"), "kube-proxy": NodeTool("kube-proxy"), "network-policies": Path("bin", "tools", "network-policies", "cmd"),
	}
	for _, image := range images {
		large[filepath.Base(image)] = image
	}
	for name, from := range large {
		to := filepath.Join(tree, name)
		defer os.Remove(to)
		if err := copyProgram(to, from); err != nil {
			return fmt.Errorf("%w; run `make test-node`", err)
		}
	}
	if output, err := exec.CommandContext(ctx, "mkfs.ext4", "-q", "-d", tree, disk, "1G").CombinedOutput(); err != nil {
		return fmt.Errorf("making the node's disk: %w: %s", err, output)
	}
	return nil
}

func copyProgram(to, from string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o700)
}

// newMachine emulates the processor, since a kubelet must not share this machine's kernel and KVM is seldom there.
func newMachine(dir, disk string) (*Server, error) {
	qemu, err := exec.LookPath("qemu-system-x86_64")
	return &Server{config: process.Config{
		Path: qemu, Log: filepath.Join(dir, "node.log"),
		Args: []string{
			"-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
			"-accel", "tcg,thread=multi", "-cpu", "max", "-smp", "2", "-m", "3G", "-device", "virtio-rng-pci",
			"-kernel", NodeTool("vmlinuz"), "-initrd", NodeTool("initrd.img"),
			"-append", "root=/dev/vda rw init=/boot.sh console=ttyS0 net.ifnames=0 panic=-1 quiet mitigations=off",
			"-drive", "if=virtio,format=raw,snapshot=on,file=" + NodeTool("disk.img"),
			"-drive", "if=virtio,format=raw,cache=unsafe,file=" + disk,
			"-netdev", "tap,id=net,script=no,downscript=no,ifname=" + tapDevice, "-device", "virtio-net-pci,netdev=net,romfile=",
		},
	}}, err
}
