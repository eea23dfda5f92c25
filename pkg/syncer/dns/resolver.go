package dns

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	miekg "github.com/miekg/dns"

	"github.com/syncer/syncer/internal/apiproxy"
)

// maxAliases ends a loop of ExternalName Services.
const maxAliases = 8

var (
	errNotLoaded = errors.New("the workspace's namespaces are not known yet")
	errAliasLoop = errors.New("too many aliases")
)

// exchanger puts one question to the cluster's DNS.
type exchanger func(context.Context, miekg.Question) (*miekg.Msg, error)

// resolver answers one workspace's questions.
type resolver struct {
	names    atomic.Pointer[names]
	exchange exchanger
	// nodeDomains are the search domains that the kubelet adds from its node.
	nodeDomains []string
}

// resolve returns a message that holds only the response code and the records.
//
// A pod's search list ends with the cluster's domain, where the kubelet would go on with the node's.
// They are tried here: in a pod's spec they would be those of one node, and a change would restart it.
func (r *resolver) resolve(ctx context.Context, question miekg.Question) (*miekg.Msg, error) {
	result, err := r.follow(ctx, question)
	short, searched := strings.CutSuffix(strings.ToLower(question.Name), "."+workspaceDomain)
	if err != nil || result.Rcode != miekg.RcodeNameError || !searched || strings.HasSuffix(short, ".svc") {
		return result, err
	}
	for _, domain := range r.nodeDomains {
		onNode := question
		onNode.Name = short + "." + miekg.Fqdn(domain)
		found, err := r.follow(ctx, onNode)
		if err != nil {
			return nil, err
		}
		if found.Rcode == miekg.RcodeSuccess {
			alias := &miekg.CNAME{Hdr: ownHeader(question.Name, miekg.TypeCNAME), Target: onNode.Name}
			found.Answer = slices.Insert(found.Answer, 0, miekg.RR(alias))
			return found, nil
		}
	}
	return result, nil
}

// ownHeader is for a record that does not come from the cluster's DNS. It lives as long as one of CoreDNS's.
func ownHeader(name string, kind uint16) miekg.RR_Header {
	return miekg.RR_Header{Name: name, Rrtype: kind, Class: miekg.ClassINET, Ttl: 5}
}

// answerForAPI gives the resolver's own address for kubernetes.default.svc.
func answerForAPI(address netip.Addr, question miekg.Question) *miekg.Msg {
	header := ownHeader(question.Name, question.Qtype)
	switch {
	case question.Qtype == miekg.TypeA && address.Is4():
		return &miekg.Msg{Answer: []miekg.RR{&miekg.A{Hdr: header, A: address.AsSlice()}}}
	case question.Qtype == miekg.TypeAAAA && address.Is6():
		return &miekg.Msg{Answer: []miekg.RR{&miekg.AAAA{Hdr: header, AAAA: address.AsSlice()}}}
	}
	return &miekg.Msg{}
}

// follow answers for one name, and those that it is an alias of.
//
// An alias into the cluster is followed here, not by the cluster's DNS: its
// target is an upstream name, and may be one that this workspace must not resolve.
func (r *resolver) follow(ctx context.Context, question miekg.Question) (*miekg.Msg, error) {
	current := r.names.Load()
	var aliases []miekg.RR
	for range maxAliases {
		result, next, err := r.resolveStep(ctx, current, question)
		if err != nil {
			return nil, err
		}
		// A Service of the workspace's own with that name comes first.
		if result.Rcode == miekg.RcodeNameError && current.api.IsValid() && strings.EqualFold(question.Name, apiproxy.Host+".") {
			result = answerForAPI(current.api, question)
		}
		aliases = append(aliases, result.Answer...)
		if next == "" {
			result.Answer = aliases
			return result, nil
		}
		question.Name = next
	}
	return nil, errAliasLoop
}

// resolveStep also returns the name to go on with, if the answer ends in an alias into the cluster.
func (r *resolver) resolveStep(ctx context.Context, current *names, question miekg.Question) (*miekg.Msg, string, error) {
	asked := question.Name
	var whose scope
	question.Name, whose = current.toCluster(asked)
	_, valid := miekg.IsDomainName(question.Name)
	switch {
	case whose == foreign && !current.loaded:
		return nil, "", errNotLoaded
	case whose == foreign || !valid:
		return &miekg.Msg{MsgHdr: miekg.MsgHdr{Rcode: miekg.RcodeNameError}}, "", nil
	case whose == zone:
		return &miekg.Msg{}, "", nil
	}
	reply, err := r.ask(ctx, question, whose)
	if err != nil {
		return nil, "", err
	}
	view := answerView{names: current, asked: asked, sent: question.Name}
	answers, next := cutAtClusterAlias(current, reply.Answer)
	result := &miekg.Msg{Answer: view.records(answers)}
	if next != "" {
		if question.Qtype == miekg.TypeCNAME {
			next = ""
		}
		return result, next, nil
	}
	result.Rcode, result.Ns, result.Extra = reply.Rcode, view.records(reply.Ns), view.records(reply.Extra)
	if len(answers) > 0 && len(result.Answer) == 0 {
		// Everything was hidden, as for the reverse lookup of another workspace's address.
		result.Rcode, result.Extra = miekg.RcodeNameError, nil
	}
	return result, "", nil
}

// ask looks behind an empty answer. CoreDNS gives one for an alias whose target it cannot find, and it knows none of a workspace's names.
func (r *resolver) ask(ctx context.Context, question miekg.Question, whose scope) (*miekg.Msg, error) {
	reply, err := r.exchange(ctx, question)
	if err != nil || whose != own || reply.Rcode != miekg.RcodeSuccess || len(reply.Answer) > 0 || question.Qtype == miekg.TypeCNAME {
		return reply, err
	}
	question.Qtype = miekg.TypeCNAME
	alias, err := r.exchange(ctx, question)
	if err != nil || len(alias.Answer) > 0 {
		return alias, err
	}
	return reply, nil
}

// cutAtClusterAlias returns the aliases up to the first that points into the
// cluster, and its target. Without such an alias it returns all the records.
func cutAtClusterAlias(current *names, records []miekg.RR) ([]miekg.RR, string) {
	var aliases []miekg.RR
	for _, record := range records {
		if alias, ok := record.(*miekg.CNAME); ok {
			aliases = append(aliases, alias)
			if _, whose := current.toCluster(alias.Target); whose != external {
				return aliases, alias.Target
			}
		}
	}
	return records, ""
}

// answerView shows the cluster's records as one workspace may see them.
type answerView struct {
	names *names
	// asked is the pod's spelling of the name that was sent to the cluster.
	asked, sent string
}

func (v answerView) records(records []miekg.RR) []miekg.RR {
	var visible []miekg.RR
	for _, record := range records {
		if record.Header().Rrtype != miekg.TypeOPT && v.translateRecord(record) {
			visible = append(visible, record)
		}
	}
	return visible
}

// translateRecord renames a record in place, and reports whether it may be shown.
func (v answerView) translateRecord(record miekg.RR) bool {
	if header := record.Header(); strings.EqualFold(header.Name, v.sent) {
		header.Name = v.asked
	} else if !v.translateName(&header.Name) {
		return false
	}
	switch record := record.(type) {
	case *miekg.SRV:
		return v.translateName(&record.Target)
	case *miekg.PTR:
		return v.translateName(&record.Ptr)
	}
	return true
}

func (v answerView) translateName(name *string) bool {
	translated, whose := v.names.toWorkspace(*name)
	*name = translated
	return whose != foreign
}
