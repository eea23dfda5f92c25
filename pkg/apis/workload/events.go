package workload

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// CheckEventsClaim returns why a kcp, named by the gitVersion that it serves at
// /version, must not be asked for the claim on Events. Discovery cannot tell:
// the release that fixed the fault changed no API.
func CheckEventsClaim(gitVersion string) error {
	_, release, _ := strings.Cut(gitVersion, "+kcp-")
	if parsed, err := version.ParseGeneric(release); err == nil && parsed.AtLeast(version.MajorMinor(0, 29)) {
		return nil
	}
	return fmt.Errorf("relaying Events needs kcp v0.29 or later, since an older one overloads itself once they are claimed, and this server is %q; "+
		"warnings reach tenants without it", gitVersion)
}
