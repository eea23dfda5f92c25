package servers

// testsPerKCP bounds a shared kcp's memory. It keeps every test's workspaces
// and APIs, and a whole suite's worth would not fit a small machine.
const testsPerKCP = 27

// sharedKCP is one kcp and the tests that it serves.
type sharedKCP struct {
	kcp            func() (*KCP, error)
	lent, returned int
}

// BorrowKCP returns a shared kcp, which is stopped once its last test gives it back.
func (s *Set) BorrowKCP(generation Generation) (k *KCP, giveBack func(), err error) {
	if s.renew == nil {
		k, err = s.KCP(generation)
		return k, func() {}, err
	}
	s.mu.Lock()
	current := s.lending[generation]
	if current == nil || current.lent == testsPerKCP {
		current = s.renew(generation)
		s.lending[generation] = current
	}
	current.lent++
	s.mu.Unlock()

	k, err = current.kcp()
	return k, func() {
		s.mu.Lock()
		current.returned++
		last := current.returned == testsPerKCP
		s.mu.Unlock()
		if last {
			k.Close()
		}
	}, err
}
