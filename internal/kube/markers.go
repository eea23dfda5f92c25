package kube

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// Holders returns the keys of the targets whose finalizers are on a source.
func (o *Object) Holders() (keys []string) {
	for _, finalizer := range o.Finalizers {
		if key, held := strings.CutPrefix(finalizer, workload.FinalizerPrefix); held {
			keys = append(keys, key)
		}
	}
	return keys
}

// Mirror reports whether an upstream object only shows one in a cluster. A
// source that some target holds stays a source, whatever markers it is given.
func (o *Object) Mirror() (workload.MirrorStamp, bool) {
	if stamp, marked := workload.MirrorStampOf(o.Kind, o); marked && len(o.Holders()) == 0 {
		return stamp, true
	}
	return workload.MirrorStamp{}, false
}

// PodMakers are pods, and the kinds that stand between them and a workload.
var PodMakers = []schema.GroupResource{Pods, ReplicaSets, Jobs}
