package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"
)

// lookUp goes by /etc/resolv.conf, as any program does.
func lookUp(ctx context.Context, query url.Values) (string, error) {
	resolver := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, query.Get("over"), address)
	}}
	var found []string
	var err error
	switch name, kind := query.Get("name"), query.Get("type"); kind {
	case "SRV":
		var records []*net.SRV
		_, records, err = resolver.LookupSRV(ctx, "", "", name)
		for _, record := range records {
			found = append(found, fmt.Sprint(record.Target, ":", record.Port))
		}
	case "PTR":
		found, err = resolver.LookupAddr(ctx, name)
	default:
		var addresses []net.IP
		addresses, err = resolver.LookupIP(ctx, map[string]string{"A": "ip4", "AAAA": "ip6"}[kind], name)
		for _, address := range addresses {
			found = append(found, address.String())
		}
	}
	slices.Sort(found)
	return strings.Join(found, " "), err
}

func lookUpAddress(name string) (string, error) {
	return lookUp(context.Background(), url.Values{"type": {"A"}, "name": {name}, "over": {"udp"}})
}

// outcomes is how a stream is told to stop, and says how it went.
var outcomes = make(chan string)

// stream starts looking a name up ten times a second. Without a name it stops.
func stream(_ context.Context, query url.Values) (string, error) {
	name := query.Get("name")
	if name == "" {
		return <-outcomes, nil
	}
	go func() {
		var failures []error
		var slowest time.Duration
		for count := 1; ; count++ {
			began := time.Now()
			if _, err := lookUpAddress(name); err != nil {
				failures = append(failures, err)
			}
			slowest = max(slowest, time.Since(began))
			select {
			case outcomes <- strings.TrimSuffix(fmt.Sprintf("%d lookups, the slowest in %s, %d failed\n%v", count, slowest, len(failures), errors.Join(failures...)), "\n<nil>"):
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	}()
	return "", nil
}
