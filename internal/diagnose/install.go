package diagnose

import (
	"fmt"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// passedOn are the flags that sync hands to the syncer and does not remember.
var passedOn = []string{"qps", "burst", "feature-gates", "api-import-poll-interval", "downstream-namespace-clean-delay"}

// resync returns the command that writes a target's objects in kcp again, and leaves the cluster alone.
func (l *Location) resync(target *Target) string {
	return l.plugin("sync", target.Name, "--syncer-image=unused", "--output-file=-") + ownKubeconfig(target) + " >/dev/null"
}

// reinstall returns the commands that bring both kcp and the cluster in line with a target.
func (l *Location) reinstall(target *Target, flags ...string) []string {
	arguments := strings.TrimSpace(words(append([]string{target.Name}, flags...)...) + ownKubeconfig(target))
	return l.install(arguments, l.SyncerOf(target), !mayBeStock(target))
}

// mayBeStock reports whether neither our plugin nor our syncer has left a mark. The stock image cannot run in our manifest.
func mayBeStock(target *Target) bool {
	return target.Annotations[workload.AnnotationSettings] == "" && target.Condition(workload.ConditionSyncing).Status == ""
}

// register is reinstall for a target that does not exist. Its name is a shell word. What sync
// had recorded went with the target, so the old syncer's arguments stand in for it.
func (l *Location) register(name string, old *Syncer) []string {
	if old == nil {
		return l.install(name, nil, false)
	}
	var flags []string
	if resources := old.Resources(); len(resources) > 0 {
		flags = append(flags, "--replace-resources", "--resources="+strings.Join(resources, ","))
	}
	for _, arg := range old.extraArgs() {
		flags = append(flags, "--syncer-arg="+arg)
	}
	if old.flag("relay-events") == "true" {
		flags = append(flags, "--relay-events")
	}
	if replicas := ptr.Deref(old.Deployment.Spec.Replicas, 0); replicas > 0 {
		flags = append(flags, fmt.Sprint("--replicas=", replicas))
	}
	commands := l.install(strings.TrimSpace(name+" "+words(flags...)), old, true)
	if old.fromManifest() {
		commands = append(commands, l.removal(old))
	}
	return commands
}

// install runs sync with these shell words, and installs its output in the way that the running syncer was.
func (l *Location) install(arguments string, running *Syncer, sameImage bool) []string {
	sync := "kubectl kcp workload sync " + strings.TrimSpace(arguments+" "+words(l.KCPFlags...))
	apply := " --output-file=- | " + l.inCluster("apply", "-f", "-")
	if running != nil && sameImage {
		sync += " " + quote("--syncer-image="+running.container().Image)
	} else {
		sync += " --syncer-image=" + variable("IMAGE")
	}
	if running == nil {
		return []string{sync + apply}
	}
	if namespace := running.Deployment.Namespace; namespace != running.Deployment.Name {
		sync += " " + quote("--namespace="+namespace)
	}
	for _, name := range passedOn {
		if value := running.flag(name); value != "" {
			sync += " " + quote("--"+name+"="+value)
		}
	}
	if running.helmRelease() != nil {
		return l.upgrade(sync, running)
	}
	if !running.fromManifest() {
		// Applying the manifest would start a second syncer beside this one.
		return []string{sync + ` --output-file="${MANIFEST:?a new file, from which to update your own installation}"`}
	}
	return []string{sync + apply}
}

// upgrade installs the output of a sync command in a Helm release, whose own replicas and Secret stay.
func (l *Location) upgrade(sync string, running *Syncer) []string {
	const values, credentials = `"$dir/values.yaml"`, `"$dir/kubeconfig"`
	if replicas := ptr.Deref(running.Deployment.Spec.Replicas, 0); replicas > 0 && !strings.Contains(sync, " --replicas=") {
		sync += fmt.Sprint(" --replicas=", replicas)
	}
	commands := []string{"dir=$(mktemp -d)", sync + " --format=helm --output-file=" + values + " --credentials-file=" + credentials}
	helm := l.helm("upgrade", running.helmRelease()) + " " + variable("CHART") + " --reuse-values --values=" + values
	if secret := running.existingSecret(); secret != "" {
		create := l.inCluster("create", "secret", "generic",
			secret, "--namespace="+running.Deployment.Namespace, "--dry-run=client", "--output=yaml")
		apply := l.inCluster("apply", "--server-side", "--force-conflicts", "-f", "-")
		commands = append(commands, create+" --from-file=kubeconfig="+credentials+" | "+apply)
	} else {
		helm += " --set-file=kubeconfig=" + credentials
	}
	return append(commands, helm, `rm -r "$dir"`)
}

func ownKubeconfig(target *Target) string {
	if target.OwnKubeconfig {
		return " --kcp-kubeconfig=" + variable("SYNCER_KUBECONFIG")
	}
	return ""
}
