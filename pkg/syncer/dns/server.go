package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	miekg "github.com/miekg/dns"
	"k8s.io/klog/v2"
)

const (
	// maxInFlight bounds the resolver's memory when the cluster's DNS is slow.
	maxInFlight = 1024
	// failureLogInterval keeps a tenant's failing queries from filling the log.
	failureLogInterval = time.Minute
)

// sockets are one address, open for UDP and for TCP.
type sockets struct {
	udp net.PacketConn
	tcp net.Listener
}

func listen(ctx context.Context, address string) (sockets, error) {
	var config net.ListenConfig
	tcp, err := config.Listen(ctx, "tcp", address)
	if err != nil {
		return sockets{}, err
	}
	udp, err := config.ListenPacket(ctx, "udp", tcp.Addr().String())
	if err != nil {
		return sockets{}, errors.Join(err, tcp.Close())
	}
	return sockets{udp: udp, tcp: tcp}, nil
}

// serve answers until ctx ends or a socket fails, and closes the sockets.
func (s sockets) serve(ctx context.Context, handler miekg.Handler) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	servers := []*miekg.Server{{PacketConn: s.udp, Handler: handler, UDPSize: udpSize}, {Listener: s.tcp, Handler: handler}}
	failures := make([]error, len(servers))
	var running sync.WaitGroup
	for i, server := range servers {
		running.Go(func() {
			defer cancel()
			failures[i] = serveUntilDone(ctx, server)
		})
	}
	running.Wait()
	return errors.Join(failures...)
}

func serveUntilDone(ctx context.Context, server *miekg.Server) error {
	// A server can be shut down only once it has started.
	started, ended := make(chan struct{}), make(chan error, 1)
	server.NotifyStartedFunc = func() { close(started) }
	go func() { ended <- server.ActivateAndServe() }()
	select {
	case err := <-ended:
		return fmt.Errorf("serve DNS: %w", err)
	case <-started:
	}
	select {
	case err := <-ended:
		return fmt.Errorf("serve DNS: %w", err)
	case <-ctx.Done():
		return errors.Join(server.Shutdown(), <-ended)
	}
}

// handler speaks the wire protocol for a resolver.
type handler struct {
	resolver *resolver
	inFlight atomic.Int64
	// lastLogged is the Unix time of the last failure that was logged.
	lastLogged atomic.Int64
}

func (h *handler) bind(ctx context.Context) miekg.HandlerFunc {
	return func(w miekg.ResponseWriter, query *miekg.Msg) {
		reply := h.reply(ctx, query)
		size := miekg.MinMsgSize
		if options := query.IsEdns0(); options != nil {
			size = min(int(options.UDPSize()), udpSize)
			reply.SetEdns0(udpSize, false)
		}
		if w.LocalAddr().Network() == "tcp" {
			size = miekg.MaxMsgSize
		}
		reply.Truncate(size)
		if err := w.WriteMsg(reply); err != nil {
			klog.FromContext(ctx).V(4).Info("Cannot send a DNS reply", "err", err)
		}
	}
}

func (h *handler) reply(ctx context.Context, query *miekg.Msg) *miekg.Msg {
	reply := new(miekg.Msg).SetReply(query)
	reply.RecursionAvailable = true
	defer h.inFlight.Add(-1)
	if h.inFlight.Add(1) > maxInFlight || !isLookup(query) {
		reply.Rcode = miekg.RcodeRefused
		return reply
	}
	result, err := h.resolver.resolve(ctx, query.Question[0])
	if err != nil {
		h.logFailure(ctx, err)
		reply.Rcode = miekg.RcodeServerFailure
		return reply
	}
	reply.Rcode, reply.Answer, reply.Ns, reply.Extra = result.Rcode, result.Answer, result.Ns, result.Extra
	return reply
}

// isLookup is false for zone transfers, updates and questions about the server itself.
func isLookup(query *miekg.Msg) bool {
	if query.Opcode != miekg.OpcodeQuery || len(query.Question) != 1 {
		return false
	}
	question := query.Question[0]
	return question.Qclass == miekg.ClassINET && question.Qtype != miekg.TypeAXFR && question.Qtype != miekg.TypeIXFR
}

func (h *handler) logFailure(ctx context.Context, err error) {
	last := h.lastLogged.Load()
	if ctx.Err() == nil && time.Since(time.Unix(last, 0)) > failureLogInterval && h.lastLogged.CompareAndSwap(last, time.Now().Unix()) {
		klog.FromContext(ctx).Error(err, "Cannot answer DNS queries")
	}
}
