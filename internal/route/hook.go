package route

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"strings"
)

// A tenant's webhook is called by the same way as a review, with a Pass that is good for that one Hook. Its tenant can read it.

// Sort says what is called.
type Sort string

// The sorts.
const (
	// Mutating and Validating are a tenant's admission webhooks, for kcp's own kinds and the tenant's.
	Mutating   Sort = "m"
	Validating Sort = "v"
	// MutatingExported and ValidatingExported are the same webhooks, for the kinds that a location exports.
	MutatingExported   Sort = "M"
	ValidatingExported Sort = "V"
	// Conversion is a CRD's conversion webhook, and NewCRD the syncer's own, which points that at the gateway.
	Conversion Sort = "c"
	NewCRD     Sort = "d"
	// NewPod is the syncer's webhook in its cluster, which has a tenant's webhooks see a pod.
	NewPod Sort = "p"
)

// Hook names a webhook of one workspace.
type Hook struct {
	Sort      Sort
	Workspace string
	// Object is the name of a configuration or a CRD, and Name that of one webhook in a configuration.
	Object, Name string
}

const hookSeparator = "~"

// For returns the Pass for one hook, from which a target's own cannot be worked out.
func (p Pass) For(h Hook) Pass {
	named := strings.Join([]string{string(h.Sort), h.Workspace, h.Object, h.Name}, "/")
	mac := hmac.New(sha256.New, []byte(p.Token))
	mac.Write([]byte(named))
	encode := base64.RawURLEncoding.EncodeToString
	return Pass{Key: p.Key, Token: encode([]byte(named)) + hookSeparator + encode(mac.Sum(nil)[:16])}
}

// IsForHook tells a token that For has made from a target's own.
func IsForHook(token string) bool { return strings.Contains(token, hookSeparator) }

// HookOf reports false unless For has made the token from this Pass.
func (p Pass) HookOf(token string) (Hook, bool) {
	encoded, _, _ := strings.Cut(token, hookSeparator)
	named, _ := base64.RawURLEncoding.DecodeString(encoded) // What is left of a damaged one does not match.
	parts := strings.Split(string(named), "/")
	if len(parts) != 4 {
		return Hook{}, false
	}
	h := Hook{Sort: Sort(parts[0]), Workspace: parts[1], Object: parts[2], Name: parts[3]}
	return h, hmac.Equal([]byte(token), []byte(p.For(h).Token))
}
