package bulk

import "sync"

// maxLent bounds what stalled readers can hold between them. The other streams then go on piece by piece.
const maxLent = 32

// buffer has room for a batch, also once that is encrypted.
type buffer [batchSize + batchSize/64]byte

var (
	buffers = sync.Pool{New: func() any { return new(buffer) }}
	lent    = make(chan struct{}, maxLent)
)

// lend calls use with a buffer, or reports that none is free.
func lend(use func([]byte)) bool {
	select {
	case lent <- struct{}{}:
	default:
		return false
	}
	b, _ := buffers.Get().(*buffer)
	use(b[:])
	buffers.Put(b)
	<-lent
	return true
}
