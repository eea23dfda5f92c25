package gateway

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/route"
)

// bodyTimeout is how long anybody, who has yet to show a token, may take to send a review.
const bodyTimeout = 3 * time.Second

// review has a cluster answer an admission or conversion request. Only the syncer can check the token.
func (g *gateway) review(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), route.ReviewTimeout(r.URL.Query()))
	defer cancel()
	_, listed, _ := strings.Cut(r.URL.Path, route.AdmissionPrefix)
	passes := slices.DeleteFunc(route.ParsePasses(listed), func(pass route.Pass) bool { return !targetKey.MatchString(pass.Key) })
	answer, err := g.askForReview(ctx, w, r, passes)
	if err != nil {
		g.metrics.reviews.WithLabelValues(strconv.Itoa(route.Fail(w, err))).Inc()
		return
	}
	defer answer.Body.Close()
	g.metrics.reviews.WithLabelValues(strconv.Itoa(answer.StatusCode)).Inc()
	w.Header()["Content-Type"] = answer.Header["Content-Type"]
	w.Header()[route.HeaderTarget] = answer.Header[route.HeaderTarget]
	w.WriteHeader(answer.StatusCode)
	_, _ = io.Copy(w, io.LimitReader(answer.Body, route.MaxReview)) // It fails only once either side has gone.
}

// askForReview begins with any target that is connected. Each knows where every namespace runs, and may name another.
func (g *gateway) askForReview(ctx context.Context, w http.ResponseWriter, r *http.Request, passes []route.Pass) (*http.Response, error) {
	to, err := g.firstWay(ctx, r, passes)
	if err != nil {
		return nil, err
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout)) // Both versions of HTTP take one.
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, route.MaxReview))
	if err != nil {
		return nil, apierrors.NewRequestEntityTooLargeError("the limit is 7 MiB, within three seconds")
	}
	for {
		answer, err := sendReview(ctx, to, passes, body)
		if err != nil || r.PathValue("key") != "" {
			return answer, err
		}
		if passes = nextToAsk(passes, to.key, answer); len(passes) == 0 {
			return answer, nil
		}
		answer.Body.Close()
		if to, err = g.firstWay(ctx, r, passes); err != nil {
			return nil, err
		}
	}
}

// nextToAsk is empty if an answer is final. No target is asked twice.
func nextToAsk(passes []route.Pass, asked string, answer *http.Response) []route.Pass {
	return slices.DeleteFunc(passes, func(pass route.Pass) bool {
		named := answer.StatusCode == http.StatusMisdirectedRequest && pass.Key == answer.Header.Get(route.HeaderTarget)
		return pass.Key == asked || !named && answer.StatusCode != route.StatusAskAnother
	})
}

// firstWay prefers a tunnel of this replica's. A request from another replica names the one to take.
func (g *gateway) firstWay(ctx context.Context, r *http.Request, passes []route.Pass) (way, error) {
	if key := r.PathValue("key"); key != "" {
		return g.ownWayTo(key)
	}
	var keys []string
	for _, pass := range passes {
		if own, err := g.ownWayTo(pass.Key); err == nil {
			return own, nil
		}
		keys = append(keys, pass.Key)
	}
	return g.wayTo(ctx, caller{}, keys[:min(len(keys), maxTargets)]...)
}

// sendReview gives a target its own token, and no other's.
func sendReview(ctx context.Context, to way, passes []route.Pass, body []byte) (*http.Response, error) {
	i := slices.IndexFunc(passes, func(pass route.Pass) bool { return pass.Key == to.key })
	if i < 0 {
		return nil, errNoTunnel
	}
	path := route.ReviewPrefix + url.PathEscape(passes[i].Token)
	if !to.local {
		path = route.AdmissionPrefix + to.key + "." + url.PathEscape(passes[i].Token)
	}
	deadline, _ := ctx.Deadline()
	path += "?timeout=" + time.Until(deadline).Round(time.Millisecond).String()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, errNoTunnel
	}
	return to.Transport.RoundTrip(request)
}
