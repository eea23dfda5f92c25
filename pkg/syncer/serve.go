package syncer

import (
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/syncer/syncer/internal/metrics"
)

// serve starts the health and metrics endpoints.
func (p *process) serve() (stop func(), err error) {
	if p.config.ListenAddress == "" {
		return func() {}, nil
	}
	listener, err := net.Listen("tcp", p.config.ListenAddress)
	if err != nil {
		return nil, fmt.Errorf("--listen-address: %w; choose another, or none with --listen-address=", err)
	}
	mux := http.NewServeMux()
	// Liveness ignores both servers: a restart mends no outage.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", p.readyz)
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{}))
	if p.config.Profiling {
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	untrack := metrics.Ready.Track(p.readiness)
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = server.Serve(listener) // It ends when stop closes it.
	}()
	return func() {
		_ = server.Close()
		<-done
		untrack()
	}, nil
}

// unready returns the reasons for which /readyz fails.
func (p *process) unready() (failing []string) {
	for _, issue := range p.board.Issues() {
		if issue.Unready {
			failing = append(failing, issue.Message)
		}
	}
	return failing
}

func (p *process) readiness() float64 {
	if len(p.unready()) > 0 {
		return 0
	}
	return 1
}

func (p *process) readyz(w http.ResponseWriter, r *http.Request) {
	failing := p.unready()
	// A probe under a disruption budget asks only whether this replica could take the lead, which needs no kcp.
	if r.URL.Query().Get("scope") == "election" && !p.board.Has(clusterIssue) {
		failing = nil
	}
	if len(failing) > 0 {
		http.Error(w, strings.Join(failing, "\n"), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
