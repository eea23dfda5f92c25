package dns

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	miekg "github.com/miekg/dns"
	"golang.org/x/net/netutil"
	"golang.org/x/time/rate"
	"k8s.io/klog/v2"
)

// The limits are for each workspace.
const (
	// maxRate is in queries a second.
	maxRate = 5000
	// maxInFlight and maxConnections bound the memory and the sockets when the cluster's DNS or a client is slow.
	maxInFlight, maxConnections = 512, 256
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
	limiter := rate.NewLimiter(maxRate, maxInFlight)
	run := func(server *miekg.Server) error {
		defer cancel()
		server.Handler, server.DecorateReader = handler, func(next miekg.Reader) miekg.Reader { return pacedReader{next, limiter} }
		// A server can be shut down only once it has started.
		server.NotifyStartedFunc = func() { context.AfterFunc(ctx, func() { _ = server.Shutdown() }) }
		return server.ActivateAndServe()
	}
	overTCP := make(chan error)
	go func() { overTCP <- run(&miekg.Server{Listener: netutil.LimitListener(s.tcp, maxConnections)}) }()
	// Each read that times out would wake an idle socket.
	return errors.Join(run(&miekg.Server{PacketConn: s.udp, UDPSize: udpSize, ReadTimeout: time.Hour}), <-overTCP)
}

// pacedReader leaves a flood in its own socket, where the kernel drops it at no cost to other workspaces.
type pacedReader struct {
	miekg.Reader
	limiter *rate.Limiter
}

func (r pacedReader) ReadUDP(conn *net.UDPConn, timeout time.Duration) ([]byte, *miekg.SessionUDP, error) {
	time.Sleep(r.limiter.Reserve().Delay())
	return r.Reader.ReadUDP(conn, timeout)
}

func (r pacedReader) ReadTCP(conn net.Conn, timeout time.Duration) ([]byte, error) {
	time.Sleep(r.limiter.Reserve().Delay())
	return r.Reader.ReadTCP(conn, timeout)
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
