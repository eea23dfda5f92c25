package route

import (
	"encoding/base64"
	"maps"
	"net/http"
	"strings"
)

const (
	protocolHeader = "Sec-Websocket-Protocol"
	// tokenProtocol is how a browser, which can set no header on a WebSocket, sends its token.
	tokenProtocol = "base64url.bearer.authorization.k8s.io."
)

// TakeIdentity removes every header that says who the caller is or wants to be. It returns those that kcp is to judge.
func TakeIdentity(header http.Header) http.Header {
	identity := http.Header{}
	if token := takeProtocolToken(header); token != "" {
		identity.Set("Authorization", "Bearer "+token)
	}
	maps.DeleteFunc(header, func(name string, values []string) bool {
		judged := name == "Authorization" || strings.HasPrefix(name, "Impersonate-")
		if judged {
			identity[name] = values
		}
		return judged || name == "Proxy-Authorization" || strings.HasPrefix(name, "X-Remote-")
	})
	return identity
}

func takeProtocolToken(header http.Header) (token string) {
	var others []string
	for protocol := range strings.SplitSeq(strings.Join(header.Values(protocolHeader), ","), ",") {
		if encoded, found := strings.CutPrefix(strings.TrimSpace(protocol), tokenProtocol); found {
			decoded, _ := base64.RawURLEncoding.DecodeString(encoded) // kcp refuses what is left of a damaged one.
			token = string(decoded)
		} else if protocol != "" {
			others = append(others, strings.TrimSpace(protocol))
		}
	}
	if header.Del(protocolHeader); len(others) > 0 {
		header.Set(protocolHeader, strings.Join(others, ", "))
	}
	return token
}
