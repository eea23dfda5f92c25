package target

import (
	"errors"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/fakeapi"
)

func TestLostAccessIsReportedBeforeAnyPartSeesItsRefusal(t *testing.T) {
	for _, refusal := range []*apierrors.StatusError{
		apierrors.NewUnauthorized("the token is void"),
		apierrors.NewForbidden(workload.SyncTargets.GroupResource(), "west", errors.New(`User "syncer" cannot get resource "synctargets"`)),
	} {
		withMonitor(t, func(f *fixture) {
			f.after(time.Second, func() { f.failure = refusal })
			lost := false
			client := kube.Client{URL: "https://kcp.test", Transport: f.monitor.Guard(fakeapi.Transport(f.serve), func() { lost = true })}
			_, err := kube.Get[struct{}](f.t.Context(), client, f.monitor.ref(""))
			if issues := f.board.Issues(); err == nil || !lost || len(issues) != 1 || issues[0].Reason != "AccessLost" {
				f.t.Errorf("after %v: error %v, lost %t, issues %+v", refusal, err, lost, issues)
			}
		})
	}
}
