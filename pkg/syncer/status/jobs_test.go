package status

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/syncer/syncer/internal/kube"
)

func TestJobsEndWaitsBrieflyForItsPodsMirrors(t *testing.T) {
	withStatus := func(status string) *kube.Object {
		object := &kube.Object{}
		if err := json.Unmarshal([]byte(`{"metadata":{},"status":`+status+`}`), object); err != nil {
			t.Fatal(err)
		}
		return object
	}
	job, end := withStatus(`{"conditions":[{"type":"Complete","status":"True","lastTransitionTime":"2026-01-01T00:00:00Z"}]}`), time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	done, running := withStatus(`{"phase":"Succeeded"}`), withStatus(`{"phase":"Running"}`)
	for name, c := range map[string]struct {
		mirrors []*kube.Object
		after   time.Duration
		want    bool
	}{
		"all shown": {[]*kube.Object{done, done}, 0, false}, "one missing": {[]*kube.Object{done, nil}, time.Second, true},
		"one behind": {[]*kube.Object{running}, time.Second, true}, "one never comes": {[]*kube.Object{nil}, mirrorPatience, false},
		"the cluster's clock is far ahead": {[]*kube.Object{nil}, -time.Hour, false},
	} {
		if got := awaitsPods(job, c.mirrors, end.Add(c.after)); got != c.want {
			t.Errorf("%s: it waits: %t", name, got)
		}
	}
}
