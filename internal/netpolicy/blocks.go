package netpolicy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
)

// isEverywhere is true for the usual way to write "anybody" as addresses.
func isEverywhere(p peer) bool {
	return p.IPBlock != nil && p.IPBlock.CIDR == "0.0.0.0/0" && len(p.IPBlock.Except) == 0 && p.NamespaceSelector == nil && p.PodSelector == nil
}

func blockPeers(blocks []networkingv1.IPBlock) (peers []peer) {
	for _, block := range blocks {
		peers = append(peers, peer{IPBlock: &block})
	}
	return peers
}

// Overlap returns the addresses that are in both lists.
func Overlap(some, others []networkingv1.IPBlock) (common []networkingv1.IPBlock, err error) {
	for _, a := range some {
		for _, b := range others {
			prefixes, err := parse(slices.Concat([]string{a.CIDR, b.CIDR}, a.Except, b.Except))
			if err != nil {
				return nil, err
			}
			if block, found := narrower(prefixes[0], prefixes[1], prefixes[2:]); found {
				common = append(common, block)
			}
		}
	}
	return common, nil
}

func parse(texts []string) (prefixes []netip.Prefix, err error) {
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("%.60q in an ipBlock must be a range such as 192.0.2.0/24", text)
		}
		prefixes = append(prefixes, prefix.Masked())
	}
	return prefixes, nil
}

// narrower relies on two ranges being either apart, or one inside the other.
func narrower(a, b netip.Prefix, excepted []netip.Prefix) (block networkingv1.IPBlock, found bool) {
	if b.Bits() > a.Bits() {
		a, b = b, a
	}
	if !a.Overlaps(b) {
		return block, false
	}
	block.CIDR = a.String()
	for _, except := range excepted {
		switch {
		case !except.Overlaps(a):
		case except.Bits() <= a.Bits():
			return block, false
		case !slices.Contains(block.Except, except.String()):
			block.Except = append(block.Except, except.String())
		}
	}
	return block, true
}

// Opening is what one ingress rule admits from outside the cluster.
type Opening struct {
	Ports []networkingv1.NetworkPolicyPort `json:"ports,omitempty"`
	// From is empty for anybody.
	From []networkingv1.IPBlock `json:"from,omitempty"`
}

// Openings returns what Confine takes from a policy, and an exposed Service's ports may get back.
func Openings(spec networkingv1.NetworkPolicySpec) (openings []Opening) {
	for _, rule := range spec.Ingress {
		opening := Opening{Ports: rule.Ports}
		for _, p := range rule.From {
			if p.IPBlock != nil {
				opening.From = append(opening.From, *p.IPBlock)
			}
		}
		if len(rule.From) == 0 || len(opening.From) > 0 {
			openings = append(openings, opening)
		}
	}
	return openings
}
