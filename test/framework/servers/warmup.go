package servers

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
)

// buildOpenAPI has a shard build the OpenAPI of each built-in group, one after the other. The first request
// for /openapi/v3 would build them all at once, and until v0.31 kcp can then crash with "concurrent map writes".
func (c *credentials) buildOpenAPI(port string) func(context.Context) error {
	// Every shard has this workspace.
	system := Access{URL: c.url(port) + "/clusters/system:admin", CA: c.authority.PEM, Token: c.masterToken}
	return func(ctx context.Context) error {
		client, err := discovery.NewDiscoveryClientForConfig(system.Config())
		if err != nil {
			return err
		}
		groups, err := client.ServerGroups()
		if err != nil {
			return err
		}
		for _, version := range metav1.ExtractGroupVersions(groups) {
			path := "/openapi/v3/apis/" + version
			if strings.Contains(version, ".kcp.io/") {
				continue // Those are CRDs.
			} else if version == "v1" {
				path = "/openapi/v3/api/v1"
			}
			if err := system.answers(path)(ctx); err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
		return nil
	}
}
