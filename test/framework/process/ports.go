package process

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Ports come from below the range that systems give to outgoing connections,
// so a server that stops finds its port still free when it starts again.
const firstPort, portCount = 15000, 17000

var handedOut sync.Map

// FreePorts returns n unused loopback ports that it has not returned before.
func FreePorts(n int) ([]string, error) {
	var ports []string
	for attempt := 0; attempt < portCount && len(ports) < n; attempt++ {
		port := strconv.Itoa(firstPort + rand.IntN(portCount))
		if _, taken := handedOut.LoadOrStore(port, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			_ = listener.Close()
			ports = append(ports, port)
		}
	}
	if len(ports) < n {
		return nil, errors.New("no free loopback port")
	}
	return ports, nil
}
