package webhooks

import (
	"bytes"
	"errors"
	"io"

	"github.com/syncer/syncer/internal/route"
)

const (
	chunk = 64 << 10
	// maxHeld bounds the memory for one workspace's calls.
	maxHeld = 32 << 20
)

var errTooLarge = errors.New("a review or an answer may have 7 MiB, and all of a workspace's that are under way 32 MiB")

// holding is what one call has read.
type holding struct {
	of        *route.Slots
	workspace string
	chunks    int
}

func (h *holding) read(body io.Reader) ([]byte, error) {
	var data bytes.Buffer
	for data.Len() <= route.MaxReview && h.of.Take(h.workspace, maxHeld/chunk) {
		h.chunks++
		if _, err := io.CopyN(&data, body, chunk); errors.Is(err, io.EOF) {
			return data.Bytes(), nil
		} else if err != nil {
			return nil, err
		}
	}
	return nil, errTooLarge
}

func (h *holding) release() {
	for range h.chunks {
		h.of.Release(h.workspace)
	}
}
