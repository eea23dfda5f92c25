// Package capacity measures what a cluster can run and what is requested of it, for the placer and the operator.
package capacity

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/internal/addresses"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/metrics"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

const (
	interval = 5 * time.Second
	// nodesLife is how long a list of the nodes is used. A watch would bring every change of their status.
	nodesLife = time.Minute
)

// Measured are the resources that a target reports.
var Measured = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods}

// Config describes a Meter.
type Config struct {
	Client   kube.Client
	Children *downstream.Children
	// Report is told of each measurement.
	Report func(capacity, free corev1.ResourceList)
}

// Meter measures. A failure leaves the last figures standing: the watches report an outage.
type Meter struct {
	config   Config
	capacity corev1.ResourceList
	// nodes holds what each can run, of those that take pods.
	nodes  map[string]counts
	listed time.Time
	// requests spares decoding a pod that has not changed.
	requests map[*kube.Object]request
}

type request struct {
	node   string
	counts counts
}

// counts are in the order of Measured.
type counts [3]int64

// New returns a meter.
func New(config Config) *Meter { return &Meter{config: config} }

// Run measures until ctx ends.
func (m *Meter) Run(ctx context.Context) {
	defer metrics.Capacity.Reset()
	defer metrics.Requested.Reset()
	for delay := interval / 10; retry.Sleep(ctx, delay); {
		if !m.config.Children.Listed() {
			continue
		}
		if delay = interval; time.Since(m.listed) >= nodesLife {
			m.readNodes(ctx)
		}
		if m.capacity.Pods().Sign() > 0 { // Without a node there is nothing to go by.
			m.report()
		}
	}
}

func (m *Meter) readNodes(ctx context.Context) {
	capacity, nodes := corev1.ResourceList{}, map[string]counts{}
	_, err := kube.List(ctx, m.config.Client, kube.Ref{Resource: addresses.Nodes.WithVersion("v1")}, kube.Selector{Keep: func(node *kube.Object) bool {
		if takesPods(kube.Field[corev1.NodeSpec](node, "spec")) {
			allocatable := kube.Field[corev1.NodeStatus](node, "status").Allocatable
			quota.Add(capacity, allocatable)
			nodes[node.Name] = countsOf(allocatable)
		}
		return false
	}}, 0, "")
	if m.listed = time.Now(); err == nil {
		m.capacity, m.nodes = capacity, nodes
	}
}

// takesPods is false for a node that is cordoned, not ready, or kept for some pods.
func takesPods(node corev1.NodeSpec) bool {
	return !node.Unschedulable && !slices.ContainsFunc(node.Taints, func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule })
}

func (m *Meter) report() {
	requested, capacity, free := m.requested(m.config.Children.AllPods()), corev1.ResourceList{}, corev1.ResourceList{}
	for i, name := range Measured {
		total := m.capacity[name]
		used := quota.Amount(name, requested[i], total)
		capacity[name], free[name] = total, quota.Amount(name, max(quota.Count(name, total)-requested[i], 0), total)
		metrics.Capacity.WithLabelValues(string(name)).Set(total.AsApproximateFloat64())
		metrics.Requested.WithLabelValues(string(name)).Set(used.AsApproximateFloat64())
	}
	m.config.Report(capacity, free)
}

// requested counts the pods on the nodes that take pods, up to what each can run. So a tenant cannot fill the cluster on paper.
func (m *Meter) requested(pods []*kube.Object) (sum counts) {
	known, free := m.requests, maps.Clone(m.nodes)
	m.requests = map[*kube.Object]request{}
	for _, pod := range pods {
		r, found := known[pod]
		if !found {
			r = requestOf(pod)
		}
		left := free[r.node]
		for i := range sum {
			taken := min(r.counts[i], left[i])
			sum[i], left[i] = min(sum[i]+taken, quota.Max), left[i]-taken
		}
		m.requests[pod], free[r.node] = r, left
	}
	return sum
}

func requestOf(pod *kube.Object) request {
	if translate.Finished(kube.Pods, pod) {
		return request{}
	}
	spec := kube.Field[corev1.PodSpec](pod, "spec")
	return request{node: spec.NodeName, counts: countsOf(quota.Requests(spec))}
}

func countsOf(amounts corev1.ResourceList) (c counts) {
	for i, name := range Measured {
		c[i] = quota.Count(name, amounts[name])
	}
	return c
}
