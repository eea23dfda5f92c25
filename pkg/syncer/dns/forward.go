package dns

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	miekg "github.com/miekg/dns"
)

const (
	// exchangeTimeout leaves time for a second server within a client's usual five seconds.
	exchangeTimeout = 2 * time.Second
	// udpSize avoids IP fragmentation on any usual network.
	udpSize = 1232
)

// forwarder asks the cluster's DNS servers, starting with the one that answered last.
type forwarder struct {
	servers []string
	first   atomic.Int64
}

func (f *forwarder) exchange(ctx context.Context, question miekg.Question) (*miekg.Msg, error) {
	var failures []error
	first := int(f.first.Load())
	for offset := range f.servers {
		index := (first + offset) % len(f.servers)
		reply, err := ask(ctx, f.servers[index], question)
		if err == nil {
			f.first.Store(int64(index))
			return reply, nil
		}
		failures = append(failures, fmt.Errorf("ask %s: %w", f.servers[index], err))
	}
	return nil, errors.Join(failures...)
}

// ask always returns the whole answer, since it must be translated before it is cut to size.
func ask(ctx context.Context, server string, question miekg.Question) (*miekg.Msg, error) {
	query := &miekg.Msg{MsgHdr: miekg.MsgHdr{Id: miekg.Id(), RecursionDesired: true}, Question: []miekg.Question{question}}
	query.SetEdns0(udpSize, false)
	client := &miekg.Client{Net: "udp", Timeout: exchangeTimeout}
	reply, _, err := client.ExchangeContext(ctx, query, server)
	if reply != nil && reply.Truncated {
		client.Net = "tcp"
		reply, _, err = client.ExchangeContext(ctx, query, server)
	}
	return reply, err
}
