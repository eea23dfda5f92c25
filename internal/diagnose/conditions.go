package diagnose

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// adviceByReason covers the reasons whose way out is no command of ours. The others say it in their own message.
var adviceByReason = map[string]string{
	"APINotServed": "The server answers 404 for that API. Its objects wait, nothing is deleted, and they go on once it is back. " +
		"If a workspace is named, run doctor there to check its APIBinding.",
	"Unsupported": "Install that API in the cluster, or correct its name in --resources. No restart is needed.",
	"DiscoveryFailed": "Mend that API group in the cluster; with --cluster-context, doctor names a broken APIService. " +
		"No restart is needed.",
	"Ambiguous":         "Run sync with the resource's group in --resources.",
	"InvalidSchema":     "Correct the named field of the CRD in the cluster.",
	"PublishFailed":     "The syncer tries again within 30s. If this lasts, see the check access.",
	"Forbidden":         "See the check access. For one workspace alone, it may have been deleted or moved to another shard.",
	"Unauthorized":      "If one shard alone refuses the token, give the syncer another identity with sync --kcp-kubeconfig.",
	"Unreachable":       "The syncer's pod must reach that address. It waits, and keeps the workloads running.",
	"Throttled":         "The server is overloaded. The syncer waits as told; sync --qps makes it ask less.",
	"ServerError":       "Check that server, and any admission webhook for that kind.",
	"NotAccepted":       "The check api names the fields that differ.",
	"NotServed":         "The check api has the command for each.",
	"ClaimNotAccepted":  "The check binding has the command.",
	"ObjectsFailing":    "Their tenants can see why with trace.",
	"ObjectsUnhealthy":  "Tell their tenants, since kcp v0.11 cannot show this on the object.",
	"TunnelDown":        "Syncing goes on. The syncer's pod must reach that address, and tries again within 10s. sync --gateway changes it.",
	"MostTargetsSilent": "See the check heartbeat of the other targets.",
}

func (l *Location) checkConditions(target *Target) (findings []Finding) {
	t, alive := topic{"conditions", target.Name}, IsAlive(target.SyncTarget, l.Now)
	for _, c := range target.Status.Conditions {
		// Silence, and an unfinished detach, have checks of their own.
		checkedElsewhere := !alive && c.Reason == "ErrorHeartbeat" || c.Type == workload.ConditionDetached ||
			c.Type == workload.ConditionDeletionsAllowed
		if c.Status == corev1.ConditionFalse && !checkedElsewhere {
			findings = append(findings, l.explainCondition(t, target, c))
		}
	}
	well := t.is(OK, "none is false")
	switch {
	case !alive:
		well = t.is(Unchecked, "not checked: only a syncer that runs keeps them true to life")
	case target.Condition(workload.ConditionSyncing).Status == "":
		well = t.is(Unchecked, "not checked: the syncer has set none, so it is the stock one or is still starting")
	}
	return append(orElse(findings, well), l.checkGuard(target, alive))
}

func (l *Location) explainCondition(t topic, target *Target, c workload.Condition) Finding {
	status := Failed
	if c.Type == workload.ConditionObjectsSynced || c.Type == workload.ConditionTunnelConnected || c.Reason == "NotServed" ||
		c.Reason == "WaitingForTargets" {
		status = Warning // The target itself works.
	}
	f := t.is(status, "%s is false (%s)", c.Type, cmp.Or(c.Reason, "no reason")).list(strings.Split(c.Message, "\n"))
	switch c.Reason {
	case "SyncerUnauthorized":
		return f.advise("Apply the manifest again. If the resource was dropped from --resources, see the check api instead:",
			l.reinstall(target)...)
	case "ExportMissing":
		return f.advise("Write the export again:", l.resync(target))
	case "EventsRefused":
		return f.advise("Turn the relay off:", l.reinstall(target, "--relay-events=false")...)
	}
	return f.advise(adviceByReason[c.Reason])
}

func (l *Location) checkGuard(target *Target, alive bool) Finding {
	t, c := topic{"deletions", target.Name}, target.Condition(workload.ConditionDeletionsAllowed)
	switch {
	case c.Status == corev1.ConditionFalse:
		lines, digest := strings.Split(c.Message, "\n"), workload.HeldDigest(c.Message)
		f := t.is(Failed, "%s", lines[0]).list(slices.Delete(lines, 0, min(len(lines), 2))).inspect(l.plugin("held-deletions", target.Name))
		if digest == "" {
			return f
		}
		return f.advise("If kcp lost these by accident, restore them. If they should go, this deletes exactly those copies:",
			l.plugin("held-deletions", target.Name, "--approve", "--digest="+digest))
	case c.Status == "" || !alive:
		return t.is(Unchecked, "not checked: no running syncer has said what its deletion guard holds")
	}
	return t.is(OK, "the guard holds none")
}
