package events_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/internal/testrig/parts"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/events"
)

func TestEventIsRelayedInTheTenantsNamesOnceTheyAccept(t *testing.T) {
	testrig.OnCurrent(t, func(r *testrig.Rig) {
		web := testrig.InShop(kube.Services, "web")
		r.KCP.Put(web, "{}")
		var notices *downstream.Notices
		r.Start(parts.Spec(&health.Objects{}), func(r *testrig.Rig) func(context.Context) {
			notices = r.Copies.NewNotices(downstream.NoticesConfig{Warnings: true, Normal: true}, r.Copies.NewChildren(false))
			return notices.Run
		}, func(r *testrig.Rig) func(context.Context) {
			binding := func(string) *kube.Object { return r.KCP.Get(testrig.Binding) }
			return events.New(events.Config{Sources: r.Sources, Upstream: r.Upstream, Notices: notices, Binding: binding}).Run
		})
		happen := func(name string, count int) *kube.Object {
			key := testrig.InShop(kube.CoreEvents, name)
			r.Cluster.Put(r.CopyKey(key), fmt.Sprintf("{involvedObject: {apiVersion: v1, kind: Service, name: web, uid: %q}, message: in %s, count: %d}",
				r.Copy(web).UID, r.CopyKey(key).Namespace, count))
			r.Pass(time.Minute)
			return r.KCP.Get(key)
		}
		r.Require(happen("unheard", 1) == nil, "it was relayed without consent")

		r.Accept("namespaces", "configmaps", "secrets", "serviceaccounts", "events")
		for _, count := range []int{1, 7} {
			event := happen("heard", count)
			r.Require(event != nil, "it was not relayed")
			got := fmt.Sprint(kube.Field[kube.Map](event, "involvedObject")["uid"], " ", kube.Field[string](event, "message"), " ", kube.Field[int](event, "count"))
			r.Require(got == fmt.Sprint(r.KCP.Get(web).UID, " in shop ", count), "the Event has %s", got)
		}
	})
}
