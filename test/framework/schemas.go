package framework

import (
	"crypto/sha256"
	"regexp"
	"strings"
	"sync"

	"github.com/syncer/syncer/test/framework/proxy"
)

var description = regexp.MustCompile(`"description":"(?:[^"\\]|\\.)*"`)

// blanked holds the edited OpenAPI documents by the hash of the real ones, since every syncer asks for the same few.
var blanked sync.Map

// blankDescriptions takes the help texts out of the cluster's OpenAPI documents. They are
// most of each schema, and kcp spends much of a test on encoding and decoding schemas.
var blankDescriptions = proxy.Rule{
	Match: proxy.Match{OpenAPI: true, Where: func(r proxy.Request) bool { return strings.Contains(r.Path, "/openapi/v3/") }},
	Action: proxy.Rewrite(func(_ proxy.Request, document []byte) []byte {
		edit, _ := blanked.LoadOrStore(sha256.Sum256(document), sync.OnceValue(func() []byte {
			return description.ReplaceAllLiteral(document, []byte(`"description":""`))
		}))
		return edit.(func() []byte)()
	}),
}
