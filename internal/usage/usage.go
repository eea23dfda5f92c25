// Package usage shows each workspace its quota and what it uses, and the operator how many are near theirs.
package usage

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/metrics"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const (
	interval = 3 * time.Second
	workers  = 2
	// near is the share of a limit from which a workspace counts as near it.
	near = 0.8
)

// Config describes a Reporter.
type Config struct {
	Target  string
	Sources *upstream.Sources
	Cluster *downstream.Cluster
	Board   *health.Board
	Policy  *quota.Current
	// Used returns a workspace's use of each limit.
	Used func(workspace string) corev1.ResourceList
	// Binding is nil where kcp takes no annotation from us.
	Binding func(workspace string) *kube.Object
	// Unenforced is true when RBAC does not let us keep ResourceQuotas.
	Unenforced bool
}

// Reporter reports.
type Reporter struct {
	config     Config
	annotation string
	queue      *retry.Queue
	issues     *health.Group
}

// New returns a reporter.
func New(config Config) *Reporter {
	return &Reporter{config: config, annotation: workload.AnnotationUsagePrefix + config.Target, queue: retry.NewQueue("usage"), issues: config.Board.Group("quota")}
}

// Run reports until ctx ends.
func (r *Reporter) Run(ctx context.Context) {
	defer r.issues.Drop()
	defer metrics.Workspaces.Reset()
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { r.queue.Run(ctx, workers, r.publish) })
	for retry.Sleep(ctx, interval) {
		r.issues.Replace(r.problems())
		// Before that the figures are too low, and a restart would write them.
		if _, known := r.config.Policy.Get(); known && r.config.Cluster.Settled() {
			r.survey()
		}
	}
}

func (r *Reporter) problems() map[string]health.Issue {
	issue := health.Issue{Condition: workload.ConditionSyncing, Reason: "BadSetting"}
	policy, known := r.config.Policy.Get()
	switch err := r.config.Policy.Err(); {
	case err != nil && known:
		issue.Message = err.Error() + ". The last quota that could be read still holds"
	case err != nil:
		issue.Message = err.Error() + ". Until then, only the namespaces that have a share of a quota get new copies"
	case r.config.Unenforced && len(policy.Default)+len(policy.Exceptions) > 0:
		issue.Reason, issue.Message = "QuotaFailing", "the workspaces' quotas do not hold, for want of the right to keep ResourceQuotas: apply the manifest of `kubectl kcp workload sync`"
	default:
		return nil
	}
	return map[string]health.Issue{"policy": issue}
}

func (r *Reporter) survey() {
	counts, seen := map[string]float64{"none": 0, "within": 0, "near": 0, "full": 0}, sets.New[string]()
	for _, key := range r.config.Cluster.NamespaceKeys() {
		if !seen.Has(key.Cluster) {
			seen.Insert(key.Cluster)
			counts[state(r.report(key.Cluster))]++
		}
	}
	for state, count := range counts {
		metrics.Workspaces.WithLabelValues(state).Set(count)
	}
	for _, namespace := range r.config.Sources.List(kube.Namespaces, "", "") {
		if namespace.Name == metav1.NamespaceDefault && !r.queue.Waiting(namespace.Key) && r.patch(namespace) != nil {
			r.queue.Add(namespace.Key, retry.Backlog)
		}
	}
}

func state(report quota.Report) string {
	switch _, share := report.Fullest(); {
	case len(report.Hard) == 0:
		return "none"
	case share >= 1:
		return "full"
	case share >= near:
		return "near"
	}
	return "within"
}

// report is empty for a workspace that has no quota, or nothing in this cluster.
func (r *Reporter) report(workspace string) quota.Report {
	policy, _ := r.config.Policy.Get()
	report := quota.Report{Hard: policy.For(workspace), Used: corev1.ResourceList{}}
	if len(report.Hard) == 0 || len(r.config.Cluster.NamespacesOf(workspace)) == 0 {
		return quota.Report{}
	}
	used := r.config.Used(workspace)
	for name := range report.Hard {
		report.Used[name] = used[name]
	}
	return report
}

// patch is nil if the namespace says what it should.
func (r *Reporter) patch(namespace upstream.Source) kube.Map {
	workspace := namespace.Key.Cluster
	shown, report := namespace.Annotations[r.annotation], r.report(workspace)
	annotations := kube.Map{r.annotation: nil}
	if len(report.Hard) > 0 {
		annotations[r.annotation] = report.String()
	}
	if shown == "" && len(report.Hard) == 0 || shown == report.String() || namespace.DeletionTimestamp != nil ||
		r.config.Binding == nil || r.config.Binding(workspace) == nil || !r.config.Sources.Current(namespace.Shard) {
		return nil
	}
	return kube.Map{"metadata": kube.Map{"annotations": annotations}}
}

func (r *Reporter) publish(ctx context.Context, key kube.Key) (err error) {
	if namespace, found := r.config.Sources.Get(key); found {
		if patch := r.patch(namespace); patch != nil {
			_, err = namespace.Patch(ctx, patch)
		}
	}
	return err
}
