package syncsettings

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var syncerArgPattern = regexp.MustCompile(`(?s)^-{0,2}([A-Za-z][\w-]*)(=.*)?$`)

// ownFlags are the syncer's flags that need more than an argument, with the way to set each.
var ownFlags = map[string]string{
	"resources": "use --resources, which also grants the rights", "r": "use --resources, which also grants the rights",
	"relay-events":     "use --relay-events, which also claims the Events",
	"gateway-context":  "use --gateway, which also grants the rights",
	"from-kubeconfig":  "use --kcp-kubeconfig",
	"from-cluster":     "it is always this workspace",
	"sync-target-name": "it is always this command's target", "sync-target-uid": "it is always this command's target",
}

// ParseSyncerArgs checks only the form of a flag, since the image may be of another release than the plugin.
func ParseSyncerArgs(typed []string) ([]string, error) {
	var args []string
	var errs []error
	for _, arg := range typed {
		if arg = strings.TrimSpace(arg); arg == "" {
			continue
		}
		match := syncerArgPattern.FindStringSubmatch(arg)
		if match == nil {
			errs = append(errs, fmt.Errorf("--syncer-arg: %q is not one flag, such as --pod-security=restricted", arg))
		} else if instead := ownFlags[strings.ReplaceAll(match[1], "_", "-")]; instead != "" {
			errs = append(errs, fmt.Errorf("--syncer-arg cannot set --%s: %s", match[1], instead))
		} else {
			args = append(args, "--"+match[1]+match[2])
		}
	}
	return args, errors.Join(errs...)
}

// ElectsLeader reports whether a syncer with these arguments takes turns with other replicas.
func ElectsLeader(args []string) bool {
	elects := true
	for _, arg := range args {
		if name, value, _ := strings.Cut(arg, "="); strings.ReplaceAll(name, "_", "-") == "--leader-elect" {
			on, err := strconv.ParseBool(value)
			elects = on || err != nil
		}
	}
	return elects
}
