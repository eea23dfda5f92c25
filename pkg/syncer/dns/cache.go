package dns

import (
	"context"
	"slices"
	"time"

	miekg "github.com/miekg/dns"
	"k8s.io/apimachinery/pkg/util/cache"
)

const (
	// maxCacheAge is short because the cluster's DNS has a cache of its own, and the two add up.
	maxCacheAge = 5 * time.Second
	// Only answers that fit a packet are kept, so this bounds the cache's memory.
	cacheSize = 10000
)

type cachedReply struct {
	reply *miekg.Msg
	at    time.Time
}

// cached remembers the cluster's answers, before any workspace's names are put in.
func cached(next exchanger) exchanger {
	replies := cache.NewLRUExpireCache(cacheSize)
	return func(ctx context.Context, question miekg.Question) (*miekg.Msg, error) {
		if found, hit := replies.Get(question); hit {
			return found.(cachedReply).aged(), nil
		}
		reply, err := next(ctx, question)
		if err != nil {
			return nil, err
		}
		if keep := lifetime(reply); keep > 0 {
			replies.Add(question, cachedReply{reply.Copy(), time.Now()}, keep)
		}
		return reply, nil
	}
}

func recordsOf(reply *miekg.Msg) []miekg.RR {
	return slices.DeleteFunc(slices.Concat(reply.Answer, reply.Ns, reply.Extra), func(r miekg.RR) bool { return r.Header().Rrtype == miekg.TypeOPT })
}

// lifetime is 0 for a failure, and for a denial that does not say how long it holds.
func lifetime(reply *miekg.Msg) time.Duration {
	records := recordsOf(reply)
	if reply.Rcode != miekg.RcodeSuccess && reply.Rcode != miekg.RcodeNameError || len(records) == 0 || reply.Len() > udpSize {
		return 0
	}
	shortest := maxCacheAge
	for _, record := range records {
		shortest = min(shortest, time.Duration(record.Header().Ttl)*time.Second)
	}
	return shortest
}

// aged returns a copy, whose records end when the originals do.
func (c cachedReply) aged() *miekg.Msg {
	reply, age := c.reply.Copy(), uint32(time.Since(c.at).Seconds())
	for _, record := range recordsOf(reply) {
		record.Header().Ttl -= min(age, record.Header().Ttl)
	}
	return reply
}
