package watch

import (
	"context"
	"fmt"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// Start runs the feed in the background. stop returns once it has ended.
func (f *Feed) Start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		f.Run(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}

// Reporter shows a feed's health on the board.
type Reporter struct {
	Board *health.Board
	// What names the API, and Server is the URL.
	What, Server string
}

func (r Reporter) id() string { return "watch " + r.What + " at " + r.Server }

// Starting keeps the syncer unready until the first Report.
func (r Reporter) Starting() {
	r.Board.Set(r.id(), health.Issue{Condition: workload.ConditionSyncing, Pending: true, Unready: true, Message: "starting to " + r.id()})
}

// Issue describes a failure of the feed.
func (r Reporter) Issue(err error) health.Issue {
	class := retry.Classify(err)
	issue := health.Issue{
		Condition: workload.ConditionSyncing, Reason: string(class), Unready: true,
		Message: fmt.Sprintf("cannot %s: %v", r.id(), err),
	}
	if class != retry.RouteMissing {
		issue.Topic = retry.Topic(r.Server, class)
	}
	return issue
}

// Set shows an issue in the feed's place.
func (r Reporter) Set(issue health.Issue) { r.Board.Set(r.id(), issue) }

// Report is a Config.Health.
func (r Reporter) Report(err error) {
	if err == nil {
		r.Board.Resolve(r.id())
		return
	}
	r.Set(r.Issue(err))
}

// Stopped removes the feed from the board.
func (r Reporter) Stopped() { r.Board.Drop(r.id()) }
