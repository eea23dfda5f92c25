package translate

import (
	"errors"
	"testing"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestClusterCountsOnlyWhatItMakesForTenants(t *testing.T) {
	source := object(t, `spec: {hard: {requests.cpu: "2", count/pods: "3", count/jobs.batch: "4",
  count/secrets: "5", resourcequotas: "0", count/networkpolicies.networking.k8s.io: "1", count/widgets.example.com: "6"}}`)
	requireEqual(t, child(desired(t, input(kube.Quotas, source)).Create(), "spec"), `hard: {requests.cpu: "2", count/pods: "3", count/jobs.batch: "4"}`)
}

func TestTenantsQuotaCannotReplaceTheOperators(t *testing.T) {
	for _, name := range []string{quota.Name, workload.IsolationName} {
		in := input(kube.Quotas, object(t, `spec: {hard: {pods: "1000"}}`))
		in.Key.Name = name
		if _, err := Copy(in); !errors.As(err, new(Refusal)) {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

func TestQuotaShowsTheClustersUseBesideKCPsCounts(t *testing.T) {
	report := Report{Key: keyOf(kube.Quotas), Source: object(t, `status: {hard: {requests.cpu: "2", count/pods: "3"}, used: {count/pods: "1"}}`)}
	requireEqual(t, report.StatusPatch(), `{}`)
	report.Copy = object(t, `status: {hard: {requests.cpu: "9"}, used: {requests.cpu: 500m, count/pods: "2", requests.memory: 1Gi}}`)
	requireEqual(t, report.StatusPatch(), `used: {requests.cpu: 500m}`)
	report.Source = object(t, `{}`)
	requireEqual(t, report.StatusPatch(), `{}`)
}
