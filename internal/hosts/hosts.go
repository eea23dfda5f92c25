// Package hosts gives each host name of an Ingress or a route to the first workspace that uses it in the cluster.
// The copies are the record, so nothing else is stored.
package hosts

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/net/publicsuffix"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// reservation outlasts the write of the copy that a host was taken for.
const reservation = 30 * time.Second

// Kinds are those that name hosts.
var Kinds = []schema.GroupResource{
	kube.Ingresses, {Group: "route.openshift.io", Resource: "routes"}, {Group: "gateway.networking.k8s.io", Resource: "httproutes"},
	{Group: "gateway.networking.k8s.io", Resource: "grpcroutes"}, {Group: "gateway.networking.k8s.io", Resource: "tlsroutes"},
}

// Of returns the hosts of a source or a copy of one of the Kinds.
func Of(object *kube.Object) (hosts []string) {
	spec := kube.Field[struct {
		Host      string   `json:"host"`
		Hostnames []string `json:"hostnames"`
		Rules     []struct {
			Host string `json:"host"`
		} `json:"rules"`
		TLS []networkingv1.IngressTLS `json:"tls"`
	}](object, "spec")
	typed := append(spec.Hostnames, spec.Host, object.Annotations["nginx.ingress.kubernetes.io/server-alias"])
	for _, rule := range spec.Rules {
		typed = append(typed, rule.Host)
	}
	for _, entry := range spec.TLS {
		typed = append(typed, entry.Hosts...)
	}
	for _, host := range strings.FieldsFunc(strings.Join(typed, ","), func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		hosts = append(hosts, strings.TrimSuffix(strings.ToLower(host), "."))
	}
	return sets.List(sets.New(hosts...))
}

// overlap reports whether some request could match both.
func overlap(a, b string) bool {
	covers := func(wildcard, host string) bool { return wildcard[0] == '*' && strings.HasSuffix(host, wildcard[1:]) }
	return a == b || a != "" && b != "" && (covers(a, b) || covers(b, a))
}

// tooWide is true for a pattern that covers whole domains of others, such as *.com, and for a regular expression.
func tooWide(host string) bool {
	domain, wildcard := strings.CutPrefix(host, "*.")
	suffix, _ := publicsuffix.PublicSuffix(domain)
	return wildcard && suffix == domain || strings.ContainsAny(domain, "*~")
}

// Taken is the error for a host of another workspace, which it does not name.
type Taken string

func (t Taken) Error() string {
	if tooWide(string(t)) {
		return fmt.Sprintf("the host %.253q would cover other workspaces' domains: name a host, or a wildcard within a domain of your own", string(t))
	}
	return fmt.Sprintf("another workspace uses the host %.253q on this cluster, or one that overlaps it: choose another", string(t))
}

// Book knows who has which host. Its zero value is ready once Cluster is set.
type Book struct {
	Cluster *downstream.Cluster

	mu sync.Mutex
	// decoded spares reading a copy that has not changed.
	decoded  map[*kube.Object][]string
	reserved map[kube.Key]reserved
}

type reserved struct {
	hosts []string
	until time.Time
}

// Check returns Taken if a source needs another workspace's host. One that its copy has already, it keeps.
// With take, the hosts are the source's while its copy is written.
func (b *Book) Check(key kube.Key, source *kube.Object, take bool) error {
	wanted := Of(source)
	if copied, _ := b.Cluster.Copy(key); copied != nil {
		wanted = sets.List(sets.New(wanted...).Delete(Of(copied)...))
	}
	if len(wanted) == 0 {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	others, err := b.ofOthers(key.Cluster)
	if err != nil {
		return err
	}
	for _, host := range wanted {
		if tooWide(host) || slices.ContainsFunc(others, func(other string) bool { return overlap(host, other) && !tooWide(other) }) {
			return Taken(host)
		}
	}
	if take {
		b.reserved[key] = reserved{hosts: wanted, until: time.Now().Add(reservation)}
	}
	return nil
}

// Release frees what was taken for a copy that has been refused.
func (b *Book) Release(key kube.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.reserved, key)
}

func (b *Book) ofOthers(workspace string) (others []string, err error) {
	known := b.decoded
	if b.decoded = map[*kube.Object][]string{}; b.reserved == nil {
		b.reserved = map[kube.Key]reserved{}
	}
	for _, resource := range Kinds {
		if _, err := b.Cluster.Copy(kube.Key{Resource: resource}); errors.Is(err, downstream.ErrNotListed) && slices.Contains(b.Cluster.Resources(), resource) {
			return nil, retry.Later(time.Second)
		}
		for key, copied := range b.Cluster.Copies(resource, "") {
			if b.decoded[copied] = known[copied]; b.decoded[copied] == nil {
				b.decoded[copied] = Of(copied)
			}
			if key.Cluster != workspace {
				others = append(others, b.decoded[copied]...)
			}
		}
	}
	for key, r := range b.reserved {
		if time.Now().After(r.until) {
			delete(b.reserved, key)
		} else if key.Cluster != workspace {
			others = append(others, r.hosts...)
		}
	}
	return others, nil
}
