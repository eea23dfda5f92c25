package servers

import "sync"

// A shared server keeps what its tests leave, since deleting that costs more than starting another server.
// These numbers bound its memory.
const (
	testsPerKCP     = 27
	testsPerCluster = 40
)

// lender shares one server at a time between tests, and starts the next when that has had its number of them.
type lender[T closer] struct {
	tests int
	// renew prepares another server, which starts when it is first asked for.
	renew func() func() (T, error)

	mu      sync.Mutex
	current *loan[T]
}

type closer interface{ Close() }

// loan is one server and the tests that it serves.
type loan[T closer] struct {
	server         func() (T, error)
	lent, returned int
}

// lend returns the loan for so many more tests.
func (l *lender[T]) lend(tests int) *loan[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == nil || l.current.lent == l.tests {
		l.current = &loan[T]{server: l.renew()}
	}
	l.current.lent += tests
	return l.current
}

// borrow returns a shared server, which is stopped once its last test gives it back.
func (l *lender[T]) borrow() (server T, giveBack func(), err error) {
	current := l.lend(1)
	server, err = current.server()
	return server, func() {
		l.mu.Lock()
		current.returned++
		last := current.returned == l.tests
		l.mu.Unlock()
		if last {
			server.Close()
		}
	}, err
}

// forGood lends a server that belongs to another process, and so is never stopped.
func forGood[T closer](server T) *lender[T] {
	return &lender[T]{tests: -1, renew: func() func() (T, error) {
		return func() (T, error) { return server, nil }
	}}
}
