package proxy

import (
	"context"
	"net/http"
	"slices"
)

// Action answers a request. It may call forward, once, for the answer that the
// request would get without it. A nil answer breaks the exchange off.
type Action func(ctx context.Context, request Request, forward func() *http.Response) *http.Response

// Rule applies an Action to some requests. Where several rules match, the one
// added last acts first.
type Rule struct {
	Match  Match
	Action Action
	// Skip lets that many matching requests pass first.
	Skip int
	// Times limits how many requests it acts on. Zero is until it is removed.
	Times int
}

// Fault is a rule in force.
type Fault struct {
	proxy *Proxy
	rule  Rule
	seen  int
	hits  int
}

// Add puts a rule in force.
func (p *Proxy) Add(rule Rule) *Fault {
	f := &Fault{proxy: p, rule: rule}
	p.locked(func() { p.rules = append(p.rules, f) })
	return f
}

// Remove lifts the rule.
func (f *Fault) Remove() {
	p := f.proxy
	p.locked(func() { p.rules = slices.DeleteFunc(p.rules, func(other *Fault) bool { return other == f }) })
}

// Hits returns how many requests the rule was applied to.
func (f *Fault) Hits() (n int) {
	f.proxy.locked(func() { n = f.hits })
	return n
}

func (p *Proxy) actionsFor(request Request) []Action {
	p.mu.Lock()
	defer p.mu.Unlock()
	var actions []Action
	for _, f := range p.rules {
		if !f.rule.Match.matches(request) {
			continue
		}
		f.seen++
		if f.seen > f.rule.Skip && (f.rule.Times == 0 || f.hits < f.rule.Times) {
			f.hits++
			actions = append(actions, f.rule.Action)
		}
	}
	return actions
}
