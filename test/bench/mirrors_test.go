//go:build bench

package bench

import (
	"fmt"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/test/bench/report"
)

// countMirrorWrites needs a world of its own: the others export no kind that is mirrored, since no other contender mirrors.
func (l *lab) countMirrorWrites() {
	const count = 10
	w := l.newWorld("pods", "replicasets.apps")
	tenants := w.addTenants(1)
	r := w.start(ours)
	defer r.stop()
	r.syncer.AwaitReady()
	for round := range *rounds {
		var work []source
		for i := range count {
			work = append(work, source{resource: kube.Deployments, cluster: tenants[0], name: fmt.Sprint(workPrefix, round*count+i), replicas: 1})
		}
		w.create(work)
		r.requireSynced(work)
		r.awaitQuiet(2 * time.Second)
		l.record(mirrorWrites, ours, float64(r.ledger.takeCounts().mirrors)/count, report.Measured)
	}
}
