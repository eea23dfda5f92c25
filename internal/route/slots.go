package route

import "sync"

// Slots counts what each workspace has open.
type Slots struct {
	mu          sync.Mutex
	byWorkspace map[string]int
}

// Take refuses to go over the limit.
func (s *Slots) Take(workspace string, limit int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byWorkspace == nil {
		s.byWorkspace = map[string]int{}
	}
	if s.byWorkspace[workspace] >= limit {
		return false
	}
	s.byWorkspace[workspace]++
	return true
}

// Release gives back a slot that Take has granted.
func (s *Slots) Release(workspace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byWorkspace[workspace]--; s.byWorkspace[workspace] == 0 {
		delete(s.byWorkspace, workspace)
	}
}
