package servers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
)

// The addresses of a real node's network. The files in machine/ have them too.
const (
	// NodeGateway is the test's own address, at which the servers listen.
	NodeGateway = "192.168.77.1"
	NodeIPv4    = "192.168.77.2"
	NodeIPv6    = "fd00:77::2"
	// LoadBalancerIP leads to the node, as the address of a cloud's load balancer would.
	LoadBalancerIP = "198.51.100.10"

	tapDevice = "node0"
)

// SetUpNodeNetwork makes the network between this process and a real node. It ends with the network namespace.
func SetUpNodeNetwork(ctx context.Context) error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 }) {
		return errors.New("a real node needs a new network namespace: run `make test-node`")
	}
	ip := exec.CommandContext(ctx, "ip", "-batch", "-")
	ip.Stdin = strings.NewReader(strings.Join([]string{
		"link set lo up",
		"tuntap add " + tapDevice + " mode tap",
		"link set " + tapDevice + " up",
		"address add " + NodeGateway + "/24 dev " + tapDevice,
		"address add 192.168.77.3/24 dev " + tapDevice,
		"address add fd00:77::1/64 dev " + tapDevice + " nodad",
		"route add 10.244.0.0/24 via " + NodeIPv4,
		"route add " + LoadBalancerIP + " via " + NodeIPv4,
	}, "\n") + "\n")
	if output, err := ip.CombinedOutput(); err != nil {
		return fmt.Errorf("making the node's network: %w: %s", err, output)
	}
	return nil
}
