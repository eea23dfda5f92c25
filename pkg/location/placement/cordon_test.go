package placement

import (
	"testing"
	"time"
)

func TestCordonOrShortSilenceSplitsNoWorkspace(t *testing.T) {
	for name, disturb := range map[string]func(*location){
		"cordon":  func(l *location) { l.targets["a"].Spec.Unschedulable = true },
		"silence": func(l *location) { l.silent["a"] = true },
	} {
		t.Run(name, func(t *testing.T) {
			l := newLocation("a", "b")
			l.addTogether(&family{}, "web")
			l.pass(0)
			disturb(l)
			l.pass(90 * time.Second)
			l.addTogether(&family{}, "db")
			l.add("apart")
			l.pass(0)
			l.requireCounts(t, "map[a:2 b:1]")
		})
	}
}
