package report

import "math"

// Goal bounds a median, or the ratio of two medians of one run.
type Goal struct {
	Text string
	Of   Subject
	// Over, if set, is what Of is divided by.
	Over Subject
	// AtMost makes Limit an upper bound instead of a lower one.
	AtMost bool
	Limit  float64
}

// Outcome says whether a goal was reached.
type Outcome string

// The outcomes.
const (
	Met    Outcome = "met"
	Missed Outcome = "MISSED"
	// Open means that the run did not wait long enough to tell.
	Open Outcome = "open"
)

// Verdict is a goal held against a run.
type Verdict struct {
	KCP     string  `json:"kcp"`
	Text    string  `json:"goal"`
	AtMost  bool    `json:"atMost"`
	Limit   float64 `json:"limit"`
	Figure  float64 `json:"figure"`
	Quality Quality `json:"quality,omitempty"`
	Outcome Outcome `json:"outcome"`
}

// Judge adds a verdict for each goal whose figures the run has.
func (r *Report) Judge(goals []Goal) {
	for _, goal := range goals {
		of, over := r.find(goal.Of), &Series{Median: 1}
		if goal.Over != (Subject{}) {
			over = r.find(goal.Over)
		}
		if of != nil && over != nil {
			r.Verdicts = append(r.Verdicts, judge(goal, of, over))
		}
	}
}

func judge(goal Goal, of, over *Series) Verdict {
	v := Verdict{KCP: goal.Of.KCP, Text: goal.Text, AtMost: goal.AtMost, Limit: goal.Limit, Quality: of.Quality, Outcome: Missed}
	// JSON has no infinity.
	if v.Figure = of.Median / over.Median; math.IsNaN(v.Figure) || math.IsInf(v.Figure, 0) {
		v.Figure, v.Outcome = 0, Open
		return v
	}
	holds := v.Figure >= goal.Limit
	if goal.AtMost {
		holds = v.Figure <= goal.Limit
	}
	mayBeHigher, mayBeLower := of.Quality == AtLeast, over.Quality == AtLeast
	switch {
	case mayBeHigher && holds == goal.AtMost, mayBeLower && holds != goal.AtMost:
		v.Outcome = Open
	case holds:
		v.Outcome = Met
	}
	return v
}
