package webhooks

import (
	"bytes"
	"errors"
	"testing"

	"github.com/syncer/syncer/internal/route"
)

func TestOneWorkspacesCallsHoldBoundedMemory(t *testing.T) {
	var slots route.Slots
	read := func(workspace string, size int) (*holding, error) {
		h := &holding{of: &slots, workspace: workspace}
		data, err := h.read(bytes.NewReader(make([]byte, size)))
		if err == nil && len(data) != size {
			t.Fatalf("it read %d of %d bytes", len(data), size)
		}
		return h, err
	}
	if _, err := read("large", route.MaxReview+chunk); !errors.Is(err, errTooLarge) {
		t.Errorf("a review past the limit gives %v", err)
	}
	first, _ := read("noisy", route.MaxReview)
	for i := range 4 {
		if _, err := read("noisy", route.MaxReview); (err != nil) != (i == 3) {
			t.Fatalf("call %d gives %v", i+2, err)
		}
	}
	_, quiet := read("quiet", route.MaxReview)
	first.release()
	if _, again := read("noisy", 100); quiet != nil || again != nil {
		t.Errorf("another workspace gets %v, and this one later %v", quiet, again)
	}
}
