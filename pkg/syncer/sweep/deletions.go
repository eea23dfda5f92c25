package sweep

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
)

// deletionMemory outlasts any write that was under way when its source went, so
// that a copy which appears late still counts as an ordinary deletion.
const deletionMemory = time.Minute

// deletion is a source that a watch saw go. The zero value is none.
type deletion struct {
	uid types.UID
	at  time.Time
	// keep is the source's last word, which may never have reached its copy.
	keep lifecycle.Keeping
}

// deletions holds several for a key, because a copy can lag behind a name that is used again and again.
type deletions struct {
	mu   sync.Mutex
	seen map[kube.Key][]deletion
}

func (d *deletions) record(key kube.Key, last *kube.Object) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.seen == nil {
		d.seen = map[kube.Key][]deletion{}
	}
	d.seen[key] = append(d.seen[key], deletion{uid: last.UID, at: time.Now(), keep: lifecycle.ReadKeep(last.Annotations)})
}

// find takes an empty uid for any source of that name.
func (d *deletions) find(key kube.Key, uid types.UID) deletion {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, seen := range slices.Backward(d.seen[key]) {
		if uid == "" || seen.uid == uid {
			return seen
		}
	}
	return deletion{}
}

// expire forgets a key's old deletions, and reports whether any is left.
func (d *deletions) expire(key kube.Key) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	left := slices.DeleteFunc(d.seen[key], func(seen deletion) bool { return time.Since(seen.at) >= deletionMemory })
	if len(left) == 0 {
		delete(d.seen, key)
		return false
	}
	d.seen[key] = left
	return true
}
