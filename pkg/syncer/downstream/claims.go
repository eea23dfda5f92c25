package downstream

import "github.com/syncer/syncer/internal/kube"

// WatchClaims caches every volume claim in our namespaces, also those that are no copies.
// It must be called before Run. changed may be nil.
func (c *Cluster) WatchClaims(changed func(Event)) {
	if changed != nil {
		c.claimSubscribers = append(c.claimSubscribers, changed)
	}
	if c.claims != nil {
		return
	}
	c.claims = c.NewRelated(RelatedConfig{
		Resource: kube.Claims,
		Keep: func(claim *kube.Object) bool {
			claim.KeepOnly()
			return true
		},
		Changed: func(event Event) {
			for _, handle := range c.claimSubscribers {
				handle(event)
			}
		},
	})
}

// Claims returns the volume claims in a downstream namespace, and whether that list is current.
// Without WatchClaims there are none.
func (c *Cluster) Claims(namespace string) (claims []*kube.Object, current bool) {
	if c.claims == nil {
		return nil, true
	}
	current = c.claims.Synced() && c.claims.Err() == nil
	return c.claims.List("", namespace), current
}
