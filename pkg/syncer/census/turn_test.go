package census

import (
	"fmt"
	"slices"
	"testing"
)

func TestNoisyWorkspaceCrowdsNoOtherOutOfTheList(t *testing.T) {
	byWorkspace := map[string][]string{"quiet": {"quiet 2", "quiet 1"}, "silent": {"silent 1"}}
	for i := 1000; i > 0; i-- {
		byWorkspace["noisy"] = append(byWorkspace["noisy"], fmt.Sprintf("noisy %04d", i))
	}
	lines, want := inTurn(byWorkspace), []string{"noisy 0001", "quiet 1", "silent 1", "noisy 0002", "quiet 2", "noisy 0003", "noisy 0004"}
	if len(lines) != 1003 || !slices.Equal(lines[:len(want)], want) {
		t.Errorf("%d lines begin with %q", len(lines), lines[:len(want)])
	}
}
