package spec

import (
	"fmt"
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// checkDriver refuses an inline CSI volume whose driver may be given a token of the cluster.
// The tenant writes such a volume's attributes, and so says what the driver does with that token.
func (c *Controller) checkDriver(name string) error {
	refuse := func(why string) error {
		return translate.Refusal(fmt.Sprintf("the CSI driver %.100q %s: remove the volume, "+
			"or ask the cluster's operator to name the driver in --allow-csi-drivers", name, why))
	}
	switch {
	case slices.ContainsFunc(c.config.AllowedDrivers, func(allowed string) bool { return strings.EqualFold(allowed, name) }):
		return nil
	case c.drivers == nil:
		return refuse("may get a token of the physical cluster, and the syncer lacks the right to find out")
	case !c.drivers.Synced():
		return retry.Later(cacheWait)
	}
	driver := c.drivers.Get("", "", name)
	if driver == nil {
		return refuse("is not installed in the cluster")
	}
	if len(kube.Field[storagev1.CSIDriverSpec](driver, "spec").TokenRequests) > 0 {
		return refuse("would get a token of the physical cluster")
	}
	return nil
}
