package report

import (
	"encoding/json"
	"strings"
	"testing"
)

var (
	ours  = Subject{KCP: "v0.11", Measure: "Backlog, s", Contender: "ours"}
	stock = Subject{KCP: "v0.11", Measure: "Backlog, s", Contender: "stock"}
)

func TestPercentileIsOneOfTheValues(t *testing.T) {
	var values []float64
	for i := range 200 {
		values = append(values, float64(200-i))
	}
	for percent, want := range map[float64]float64{0: 1, 50: 100, 99: 198, 100: 200} {
		if got := Percentile(values, percent); got != want {
			t.Errorf("p%v is %v, want %v", percent, got, want)
		}
	}
}

func TestVerdictsClaimNoMoreThanTheRunShows(t *testing.T) {
	sooner, slower := Goal{Of: stock, Over: ours, Limit: 10}, Goal{Of: ours, Over: stock, AtMost: true, Limit: 0.1}
	for name, test := range map[string]struct {
		ours, stock float64
		ofOurs      Quality
		ofStock     Quality
		want        Outcome
	}{
		"on the limit":             {ours: 2, stock: 20, want: Met},
		"short of it":              {ours: 2, stock: 19, want: Missed},
		"stock waited long enough": {ours: 2, stock: 30, ofStock: AtLeast, want: Met},
		"stock was cut short":      {ours: 2, stock: 15, ofStock: AtLeast, want: Open},
		"ours was cut short":       {ours: 2, stock: 30, ofOurs: AtLeast, want: Open},
		"ours was too late anyway": {ours: 2, stock: 15, ofOurs: AtLeast, want: Missed},
		"nothing to divide by":     {want: Open},
	} {
		r := &Report{}
		r.Add(ours, test.ours, test.ofOurs)
		r.Add(stock, test.stock, test.ofStock)
		r.Judge([]Goal{sooner, slower, {Of: ours, Over: Subject{Contender: "absent"}}})
		if len(r.Verdicts) != 2 || r.Verdicts[0].Outcome != test.want || r.Verdicts[1].Outcome != test.want {
			t.Errorf("%s: got %+v, want %s twice", name, r.Verdicts, test.want)
		}
		if _, err := json.Marshal(r); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestTableShowsMedianSpreadAndQuality(t *testing.T) {
	r := &Report{}
	for _, seconds := range []float64{30, 10.04, 1.234} {
		r.Add(ours, seconds, Measured)
		r.Add(stock, 250.4, AtLeast)
	}
	r.Judge([]Goal{{Text: "Sooner", Of: stock, Over: ours, Limit: 30}})
	var out strings.Builder
	if err := r.Print(&out); err != nil {
		t.Fatal(err)
	}
	got := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{"| Backlog, s | 10 (1.23-30) | >250 |", "| Sooner | v0.11 | ≥ 30 | >24.9 | open |"} {
		if !strings.Contains(got, want) {
			t.Errorf("the table lacks %q:\n%s", want, &out)
		}
	}
}
