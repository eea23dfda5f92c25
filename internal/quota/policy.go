// Package quota reads the operator's quotas for workspaces, and adds up what is used of them. It is pure, and the plugin shares it.
package quota

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// The limits that the syncer keeps itself. The cluster keeps all others.
const (
	Objects corev1.ResourceName = "objects"
	Bytes   corev1.ResourceName = "bytes"
)

const (
	// Name is that of the ResourceQuota which holds one namespace's share of its workspace's quota.
	Name = "kcp-workspace"
	// Max is the largest amount that is counted. A thousand times as much still fits in 64 bits.
	Max = 1 << 52
	// maxPolicy keeps the SyncTarget, which every heartbeat rewrites, small.
	maxPolicy = 128 << 10
)

var (
	// DefaultBytes bounds the syncer's memory for a workspace that has no other limit.
	DefaultBytes = resource.MustParse("64Mi")
	// Unlimited takes a limit away that would otherwise apply.
	Unlimited = resource.MustParse("-1")
)

// Policy is the value of workload.AnnotationQuota.
type Policy struct {
	Default corev1.ResourceList `json:"default,omitempty"`
	// Exceptions are by logical cluster.
	Exceptions map[string]Exception `json:"exceptions,omitempty"`
}

// Exception holds the limits in which one workspace differs from the default.
type Exception struct {
	Path string              `json:"path,omitempty"`
	Hard corev1.ResourceList `json:"hard"`
}

// Of reads a target's policy, which is empty without the annotation.
func Of(target *workload.SyncTarget) (p Policy, err error) {
	text, set := target.Annotations[workload.AnnotationQuota]
	if !set {
		return p, nil
	}
	decoder := json.NewDecoder(strings.NewReader(strings.TrimPrefix(text, "\uFEFF")))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&p); err == nil {
		err = p.validate()
	}
	if _, next := decoder.Token(); err == nil && !errors.Is(next, io.EOF) {
		err = errors.New("text follows its closing brace")
	}
	if err != nil {
		return Policy{}, fmt.Errorf("annotation %s of sync target %s is damaged (%w): remove it, and set the quota again with `kubectl kcp workload quota`",
			workload.AnnotationQuota, target.Name, err)
	}
	return p, nil
}

func (p Policy) validate() (err error) {
	for _, exception := range append(slices.Collect(maps.Values(p.Exceptions)), Exception{Hard: p.Default}) {
		for name, amount := range exception.Hard {
			if !amount.Equal(Unlimited) {
				err = cmp.Or(err, check(name, amount))
			}
		}
	}
	return err
}

// Encode returns the annotation's value.
func (p Policy) Encode() (string, error) {
	data, err := json.Marshal(p)
	if len(data) > maxPolicy {
		return "", errors.New("the exceptions would take more than 128 KiB: remove some, or raise the default")
	}
	return string(data), err
}

// For returns the limits that the operator has set for a workspace, on each cluster.
func (p Policy) For(workspace string) corev1.ResourceList {
	hard := p.overlaid(workspace)
	maps.DeleteFunc(hard, func(_ corev1.ResourceName, amount resource.Quantity) bool { return amount.Sign() < 0 })
	return hard
}

func (p Policy) overlaid(workspace string) corev1.ResourceList {
	hard := corev1.ResourceList{}
	maps.Copy(hard, p.Default)
	maps.Copy(hard, p.Exceptions[workspace].Hard)
	return hard
}

// InCluster returns those of a workspace's limits that a ResourceQuota can keep.
func (p Policy) InCluster(workspace string) corev1.ResourceList {
	hard := p.For(workspace)
	delete(hard, Objects)
	delete(hard, Bytes)
	return hard
}

// Synced returns a workspace's limit on Objects or on Bytes.
func (p Policy) Synced(workspace string, name corev1.ResourceName) int64 {
	amount, set := p.Exceptions[workspace].Hard[name]
	if !set {
		amount, set = p.Default[name]
	}
	switch {
	case !set && name == Bytes:
		return DefaultBytes.Value()
	case !set || amount.Sign() < 0:
		return Max
	}
	return amount.Value()
}
