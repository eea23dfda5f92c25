//go:build node

package node

import (
	"strings"
)

// awaitResolver waits until two ready pods of that image are all that there is of the resolver.
func (s *site) awaitResolver(image string) {
	s.Helper()
	s.await("the resolver's pods", strings.Repeat(image+" true ", 2), func() string {
		return s.own("pods", "{range .items[*]}{.spec.containers[0].image} {.status.containerStatuses[0].ready} {end}", "-l", "app="+s.target.Resolver())
	})
}

// streamQueries has a pod look a name up again and again, until the returned function is called.
func (s *site) streamQueries(during string) (requireNoFailure func()) {
	if failure := s.alice.ask("/stream", "name", "web"); failure != "" {
		s.Fatal(failure)
	}
	return func() {
		s.Helper()
		outcome := s.alice.ask("/stream")
		if s.Logf("during %s: %s", during, outcome); !strings.HasSuffix(outcome, " 0 failed") || strings.HasPrefix(outcome, "0 ") {
			s.Fail()
		}
	}
}

func checkResolver(s *site) {
	a := s.alice
	for _, t := range []*tenant{a, s.bob} {
		if got, want := t.ask("/first"), t.field("shop", "service/web", "{.spec.clusterIP}"); got != want {
			s.Errorf("when %s's first pod began, web was %q and not %s", t.name, got, want)
		}
	}

	requireNoFailure := s.streamQueries("the deletion of each replica")
	for _, replica := range strings.Fields(s.own("pods", "{.items[*].metadata.name}", "-l", "app="+s.target.Resolver())) {
		s.env.Cluster.Kubectl("delete", "pod", replica, "-n", s.target.SyncerID())
		s.awaitResolver(firstImage)
	}
	requireNoFailure()

	ownPods := func() string { return s.own("pods", "{..ready}", "-l", "app="+s.target.DNSID(a.Cluster)) }
	s.setSyncerArg("--shared-dns=false")
	s.await("the workspace's own resolver", "true", ownPods)
	checkBasics(s)
	requireNoFailure = s.streamQueries("the handover from a pod of its own")
	s.setSyncerArg("")
	s.await("the workspace's own resolver", "", ownPods)
	requireNoFailure()
}
