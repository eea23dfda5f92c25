package syncer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/metrics"
	"github.com/syncer/syncer/pkg/syncer/isolation"
	"github.com/syncer/syncer/pkg/syncer/lease"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/target"
)

// process is what lasts from start to exit.
type process struct {
	config  Config
	board   *health.Board
	kcp     kube.Client
	cluster kube.Client
	// streamCluster has connections of its own, so that no stream can hold up a sync.
	streamCluster kube.Client
	features      features
	isolation     isolation.Settings
}

// Run syncs until ctx ends, and then returns nil without deleting anything. It
// fails only on a bad configuration: servers that are away are waited for.
func Run(ctx context.Context, config Config) error {
	p := &process{config: config, board: health.NewBoard(klog.FromContext(ctx))}
	if err := errors.Join(config.Validate(), p.connect()); err != nil {
		return err
	}
	p.isolation, _ = config.Isolation.Parse() // Validate has checked it.
	if p.config.Replica == "" {
		host, _ := os.Hostname()
		p.config.Replica = host + "_" + rand.String(8)
	}
	p.board.Set(clusterIssue, health.Issue{Pending: true, Unready: true, Message: "waiting for the cluster"})
	stop, err := p.serve()
	if err != nil {
		return err
	}
	defer stop()
	klog.FromContext(ctx).Info("Starting", "target", config.Target.Name, "kcp", p.kcp.URL, "cluster", p.cluster.URL)
	if !p.awaitCluster(ctx) {
		return nil
	}
	if p.features.election {
		return p.campaign(ctx)
	}
	p.board.Resolve(clusterIssue)
	p.lead(ctx)
	return nil
}

func (p *process) connect() error {
	var problems []error
	connect := func(side, flag string, endpoint Endpoint) kube.Client {
		client, err := kube.Connect(kube.ConnectionConfig{
			Kubeconfig: endpoint.Kubeconfig, Context: endpoint.Context, UserAgent: "kcp-syncer",
			Observe: func(method string, code int) {
				metrics.Requests.WithLabelValues(side, method, strconv.Itoa(code)).Inc()
			},
		})
		if errors.Is(err, rest.ErrNotInCluster) {
			err = errors.New("it is required outside a pod")
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", flag, err))
		}
		client.Transport = promhttp.InstrumentRoundTripperInFlight(metrics.InFlight.WithLabelValues(side), client.Transport)
		return client
	}
	if p.config.Upstream.Kubeconfig != "" {
		p.kcp = connect(resourcemapper.Upstream, "--from-kubeconfig", p.config.Upstream)
	}
	if p.cluster = connect(resourcemapper.Downstream, "--to-kubeconfig", p.config.Downstream); len(problems) > 0 {
		return errors.Join(problems...)
	}
	var err error
	p.streamCluster, err = connectForStreams(p.config.Downstream)
	return err
}

const clusterIssue = "the cluster"

// persist repeats a step of the start until it works. It reports false if ctx ends first.
func (p *process) persist(ctx context.Context, id, what string, server kube.Client, step func() error) bool {
	for failures := 1; ; failures++ {
		err := step()
		if err == nil || ctx.Err() != nil {
			return ctx.Err() == nil
		}
		p.board.Set(id, unreadyIssue(what, server, err))
		retry.Sleep(ctx, retry.Backoff{First: time.Second / 2, Max: 15 * time.Second}.Delay(failures, err))
	}
}

func unreadyIssue(what string, server kube.Client, err error) health.Issue {
	class := retry.Classify(err)
	return health.Issue{
		Reason: string(class), Unready: true, Topic: retry.Topic(server.URL, class), Message: fmt.Sprintf("cannot %s: %v", what, err),
	}
}

// newLease returns a lease that shows its failures on the board under id.
func (p *process) newLease(id string, server kube.Client, cluster, namespace, name string) (*lease.Lease, error) {
	holder := cmp.Or(cluster, namespace) + "/" + p.config.Target.Name
	// Only an elected replica asks for a lease in kcp, so its successor need not wait for that one too.
	if cluster == "" || !p.features.election {
		holder += "/" + p.config.Replica
	}
	duration := p.config.LeaseDuration
	if cluster != "" {
		duration = max(duration, 30*time.Second) // Every syncer of the location keeps asking for it.
	}
	return lease.New(lease.Config{
		Client: server, Cluster: cluster, Namespace: namespace, Name: name, Holder: holder,
		Duration: duration,
		Report: func(err error) {
			if err == nil {
				p.board.Resolve(id)
			} else {
				p.board.Set(id, unreadyIssue("use Lease "+namespace+"/"+name, server, err))
			}
		},
	})
}

// campaign leads whenever this replica holds the lease. A replica that stands by is ready.
func (p *process) campaign(ctx context.Context) error {
	election, err := p.newLease(clusterIssue, p.cluster, "", p.config.Namespace, p.config.Target.LeaseName())
	if err != nil {
		return err
	}
	return election.Run(ctx, func(leading context.Context) {
		klog.FromContext(ctx).Info("This replica is the leader")
		if p.lead(leading); ctx.Err() == nil {
			klog.FromContext(ctx).Info("This replica has lost its lease, and stands by")
		}
	})
}

// lead runs one session for each period in which we have access to the SyncTarget.
func (p *process) lead(ctx context.Context) {
	metrics.Leader.Set(1)
	defer metrics.Leader.Set(0)
	var beat atomic.Pointer[time.Time]
	noteBeat := func() { beat.Store(new(time.Now())) }
	noteBeat()
	defer metrics.HeartbeatAge.Track(func() float64 { return time.Since(*beat.Load()).Seconds() })()
	defer target.Starting(p.board)()
	for ctx.Err() == nil {
		started := time.Now()
		monitor, err := target.Await(ctx, target.Config{
			Client: p.kcp, Identity: p.config.Target, Board: p.board, HeartbeatInterval: p.config.HeartbeatInterval, OnHeartbeat: noteBeat,
		})
		if err != nil {
			return
		}
		p.runSession(ctx, monitor)
		// Access that comes and goes must not make us list everything over and over.
		retry.Sleep(ctx, minSession-time.Since(started))
	}
}

const minSession = 10 * time.Second
