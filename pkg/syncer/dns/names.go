package dns

import (
	"net/netip"
	"slices"
	"strings"

	miekg "github.com/miekg/dns"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// workspaceDomain is the cluster domain that pods see, whatever the cluster's own is.
const workspaceDomain = "cluster.local."

// scope says whose a name is.
type scope int

const (
	// external names are outside the cluster.
	external scope = iota
	// own names are in one of the workspace's namespaces.
	own
	// zone names are the domain itself and its svc and pod branches.
	zone
	// foreign names belong to the cluster or to another workspace.
	foreign
)

// names translates between a workspace's names and the cluster's. It never changes.
type names struct {
	clusterDomain string
	// down and up map either name of a namespace to its downstream and its upstream name.
	down, up map[string]string
	// loaded is false until the workspace's namespaces are known.
	loaded bool
	// api is the address at which we answer for kubernetes.default.svc, if we do.
	api netip.Addr
}

func newNames(clusterDomain string, upstreamToDownstream map[string]string) *names {
	n := &names{clusterDomain: miekg.CanonicalName(clusterDomain), down: map[string]string{}, up: map[string]string{}}
	for upstream, downstream := range upstreamToDownstream {
		// A pod's own fully qualified host name holds the downstream namespace.
		n.down[downstream], n.up[downstream] = downstream, upstream
	}
	for upstream, downstream := range upstreamToDownstream {
		n.down[upstream] = downstream
	}
	return n
}

// toCluster translates a name that a pod asks for.
func (n *names) toCluster(name string) (string, scope) {
	return n.translate(name, n.down, n.clusterDomain)
}

// toWorkspace translates a name in the cluster's answer.
func (n *names) toWorkspace(name string) (string, scope) {
	return n.translate(name, n.up, workspaceDomain)
}

func (n *names) translate(name string, namespaces map[string]string, domain string) (string, scope) {
	labels, inCluster := n.cutDomain(name)
	if !inCluster {
		if namesSyncedNamespace(labels) {
			return name, foreign
		}
		return name, external
	}
	last := len(labels) - 1
	switch {
	case last < 0:
		return domain, zone
	case labels[last] != "svc" && labels[last] != "pod":
		return name, foreign
	case last == 0:
		return labels[0] + "." + domain, zone
	}
	namespace, found := namespaces[labels[last-1]]
	if !found {
		return name, foreign
	}
	labels[last-1] = namespace
	return strings.Join(labels, ".") + "." + domain, own
}

// cutDomain returns a name's labels in lower case, without the cluster domain if it ends in one.
func (n *names) cutDomain(name string) (labels []string, found bool) {
	labels = miekg.SplitDomainName(strings.ToLower(name))
	for _, domain := range []string{n.clusterDomain, workspaceDomain} {
		suffix := miekg.SplitDomainName(domain)
		if rest := len(labels) - len(suffix); rest >= 0 && slices.Equal(labels[rest:], suffix) {
			return labels[:rest], true
		}
	}
	return labels, false
}

// namesSyncedNamespace catches a downstream namespace under a further zone of
// the cluster's DNS, such as clusterset.local.
func namesSyncedNamespace(labels []string) bool {
	for i := 1; i < len(labels); i++ {
		if (labels[i] == "svc" || labels[i] == "pod") && strings.HasPrefix(labels[i-1], workload.NamespacePrefix) {
			return true
		}
	}
	return false
}
