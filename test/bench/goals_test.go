//go:build bench

package bench

import (
	"github.com/syncer/syncer/test/bench/report"
	"github.com/syncer/syncer/test/framework/servers"
)

// The measures, as the table names them.
const (
	backlogTime   = "Backlog, s"
	lastWrite     = "Backlog, until the last write of any kind, s"
	backlogEdit   = "Edit during a backlog, p99, ms"
	restartEdit   = "Edit during a restart, p99, ms"
	cpuPerObject  = "CPU for each object, ms"
	kcpCPU        = "kcp's CPU for each object, ms"
	clusterCPU    = "The cluster's CPU for each object, ms"
	writes        = "Writes for each object"
	kindWrites    = "Writes for each object of the costliest kind"
	reads         = "Reads for each object"
	otherRequests = "Other requests for each workspace"
	mirrorWrites  = "Mirror writes for a Deployment of one pod"
	idleWrites    = "Writes while idle"
	restartWrites = "Writes after a restart"

	editMedian   = "Edit, p50, ms"
	editTail     = "Edit, p99, ms"
	statusMedian = "Status, p50, ms"
	statusTail   = "Status, p99, ms"
	firstCopy    = "First workload, ms"

	aloneEdit  = "Quiet tenant: edit, alone, p99, ms"
	besideEdit = "Quiet tenant: edit, beside a noisy one, p99, ms"
	noisyPeak  = "Quiet tenant: peak memory beside a noisy one, MiB"

	outageRequests = "Requests in a 404 outage"
	outageRecovery = "Recovery from it, s"

	syncingMemory = "Peak memory in a first sync, MiB"
	restartMemory = "Peak memory in a restart, MiB"

	logRate         = "Gateway: a log, MiB/s"
	forwardRate     = "Gateway: port-forward, MiB/s"
	forwardRateSPDY = "Gateway: port-forward over SPDY, MiB/s"
	plainRequest    = "Gateway: an ordinary request, p50, ms"
	judgedApply     = "Gateway: an apply that the cluster judges, p50, ms"
	gatewayMemory   = "Gateway: peak memory with 500 followed logs, MiB"

	queryTail = "Resolver: a query, p99, ms"

	smallTime    = "Small: backlog, s"
	smallMemory  = "Small: peak memory, MiB"
	smallWatches = "Small: watches"
	largeTime    = "Large: backlog, s"
	largeMemory  = "Large: peak memory, MiB"
	largeWatches = "Large: watches"
)

// editFactor is how much sooner than the stock syncer ours should deliver an edit while both are busy.
const editFactor = 20

func goals() (all []report.Goal) {
	for _, kcp := range []string{string(servers.V011), string(servers.Current), simulated} {
		all = append(all, goalsOn(kcp)...)
	}
	return all
}

// goalsOn also lists goals that a generation has no figures for, which the report leaves out.
func goalsOn(kcp string) []report.Goal {
	of := func(measure string, who contender) report.Subject {
		return report.Subject{KCP: kcp, Measure: measure, Contender: string(who)}
	}
	better := func(measure string, than contender, factor float64) report.Goal {
		return report.Goal{Text: measure + ": " + string(than) + " / ours", Of: of(measure, than), Over: of(measure, ours), Limit: factor}
	}
	within := func(measure string, other contender, factor float64) report.Goal {
		return report.Goal{Text: measure + ": ours / " + string(other), Of: of(measure, ours), Over: of(measure, other), AtMost: true, Limit: factor}
	}
	atMost := func(measure string, limit float64) report.Goal {
		return report.Goal{Text: measure, Of: of(measure, ours), AtMost: true, Limit: limit}
	}
	reaches := func(measure string, share float64) report.Goal {
		return report.Goal{Text: measure + ": ours / direct", Of: of(measure, ours), Over: of(measure, direct), Limit: share}
	}
	grows := func(what, large, small string, factor float64) report.Goal {
		return report.Goal{Text: what + ": large / small", Of: of(large, ours), Over: of(small, ours), AtMost: true, Limit: factor}
	}
	all := []report.Goal{better(backlogTime, stock, 10), better(backlogTime, unlimited, 1.5), better(backlogTime, floor, 0.85), within(backlogEdit, floor, 1)}
	for _, measure := range []string{editMedian, editTail, statusMedian, statusTail} {
		all = append(all, within(measure, floor, 1.5), within(measure, stock, 1))
	}
	return append(all,
		better(firstCopy, stock, 3), better(backlogEdit, stock, editFactor), better(restartEdit, stock, editFactor),
		atMost(writes, 3), atMost(kindWrites, 3), atMost(reads, 0), atMost(idleWrites, 0), atMost(restartWrites, 0),
		atMost(otherRequests, 10), atMost(mirrorWrites, 4),
		better(outageRequests, stock, 20), better(outageRecovery, stock, 1),
		within(restartMemory, stock, 0.5), atMost(restartMemory, 100), atMost(syncingMemory, 150),
		within(cpuPerObject, stock, 0.5), within(cpuPerObject, unlimited, 0.5),
		reaches(logRate, 0.7), reaches(forwardRate, 0.7), reaches(forwardRateSPDY, 0.7), within(plainRequest, direct, 1.2), atMost(gatewayMemory, 100),
		within(judgedApply, direct, 2), within(queryTail, direct, 1.5),
		report.Goal{Text: "Quiet tenant's p99: beside a noisy one / alone", Of: of(besideEdit, ours), Over: of(aloneEdit, ours), AtMost: true, Limit: 2},
		grows("Time", largeTime, smallTime, 10), grows("Memory", largeMemory, smallMemory, 10), grows("Watches", largeWatches, smallWatches, 1),
	)
}
