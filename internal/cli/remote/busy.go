package remote

import (
	"bytes"
	"io"
	"net/http"
)

// busyQuota is how a busy kcp refuses a write that it has not stored, most often in a new workspace.
const busyQuota = "resource quota evaluation timed out"

// retryingWhenBusy gives that refusal the header by which client-go sends a request again, up to ten times.
type retryingWhenBusy struct{ next http.RoundTripper }

func (r retryingWhenBusy) RoundTrip(request *http.Request) (*http.Response, error) {
	answer, err := r.next.RoundTrip(request)
	if err != nil || answer.StatusCode != http.StatusInternalServerError {
		return answer, err
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(io.LimitReader(answer.Body, 64<<10))
	if err != nil {
		return nil, err
	}
	if bytes.Contains(body, []byte(busyQuota)) {
		answer.Header.Set("Retry-After", "0")
	}
	answer.Body = io.NopCloser(bytes.NewReader(body))
	return answer, nil
}
