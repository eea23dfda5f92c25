package sweep

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// witnessMemory outlasts any write that was under way when its source went, so
// that a copy which appears late still counts as an ordinary deletion.
const witnessMemory = time.Minute

// witness is a watch's sight of a source going. The zero value is none.
type witness struct {
	uid types.UID
	at  time.Time
	// keep is the source's last word, which may never have reached its copy.
	keep bool
}

// witnesses holds several for a key, because a copy can lag behind a name that is used again and again.
type witnesses struct {
	mu   sync.Mutex
	seen map[kube.Key][]witness
}

func (w *witnesses) record(key kube.Key, last *kube.Object) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.seen == nil {
		w.seen = map[kube.Key][]witness{}
	}
	w.seen[key] = append(w.seen[key], witness{uid: last.UID, at: time.Now(), keep: last.Flag(workload.AnnotationKeep)})
}

// find takes an empty uid for any source of that name.
func (w *witnesses) find(key kube.Key, uid types.UID) witness {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, seen := range slices.Backward(w.seen[key]) {
		if uid == "" || seen.uid == uid {
			return seen
		}
	}
	return witness{}
}

// expire forgets a key's old witnesses, and reports whether any is left.
func (w *witnesses) expire(key kube.Key) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	left := slices.DeleteFunc(w.seen[key], func(seen witness) bool { return time.Since(seen.at) >= witnessMemory })
	if len(left) == 0 {
		delete(w.seen, key)
		return false
	}
	w.seen[key] = left
	return true
}
