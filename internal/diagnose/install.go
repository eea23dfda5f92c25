package diagnose

import (
	"cmp"
	"slices"
	"strings"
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
	return l.install(arguments, l.Cluster.syncerOf(target.Identity()))
}

// register is reinstall for a target that does not exist. Its name is a shell word. What sync
// had recorded went with the target, so the old syncer's arguments stand in for it.
func (l *Location) register(name string, old *Syncer) []string {
	if old == nil {
		return l.install(name, nil)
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
	commands := l.install(strings.TrimSpace(name+" "+words(flags...)), old)
	if old.fromManifest() {
		commands = append(commands, l.removal(old))
	}
	return commands
}

func (l *Location) install(arguments string, running *Syncer) []string {
	command := "kubectl kcp workload sync " + arguments + " --syncer-image=" + variable("IMAGE")
	flags := slices.Clone(l.KCPFlags)
	if running != nil {
		command = "kubectl kcp workload sync " + arguments
		flags = append(flags, "--syncer-image="+running.container().Image)
		for _, name := range passedOn {
			if value := running.flag(name); value != "" {
				flags = append(flags, "--"+name+"="+value)
			}
		}
	}
	if running != nil && !running.fromManifest() {
		// Applying the manifest would start a second syncer beside this one.
		tool := cmp.Or(running.Deployment.Labels["app.kubernetes.io/managed-by"], "your overlay")
		return []string{command + " " + words(append(flags, "--output-file=syncer.yaml")...), ": " + quote("then carry its arguments, kubeconfig and rules over to "+tool)}
	}
	return []string{command + " " + words(append(flags, "--output-file=-")...) + " | " + l.inCluster("apply", "-f", "-")}
}

func ownKubeconfig(target *Target) string {
	if target.OwnKubeconfig {
		return " --kcp-kubeconfig=" + variable("SYNCER_KUBECONFIG")
	}
	return ""
}
