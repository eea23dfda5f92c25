package report

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// Print writes the figures and the verdicts as tables that a terminal and Markdown both show well.
func (r *Report) Print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 1, ' ', 0)
	fmt.Fprintf(w, "%s; %.1f minutes. Median (least-most) of the rounds; > is a lower bound.\n%s\n", r.Machine, r.Seconds/60, r.Scope)
	for _, kcp := range distinct(r.Series, func(s *Series) string { return s.KCP }) {
		r.printFigures(w, kcp)
	}
	header(w, "Goal", "kcp", "Wanted", "Got", "Outcome")
	for _, v := range r.Verdicts {
		wanted := "≥ "
		if v.AtMost {
			wanted = "≤ "
		}
		row(w, v.Text, v.KCP, wanted+number(v.Limit), marks[v.Quality]+number(v.Figure), string(v.Outcome))
	}
	return w.Flush()
}

func (r *Report) printFigures(w io.Writer, kcp string) {
	all := slices.DeleteFunc(slices.Clone(r.Series), func(s *Series) bool { return s.KCP != kcp })
	contenders := distinct(all, func(s *Series) string { return s.Contender })
	header(w, append([]string{"On kcp " + kcp}, contenders...)...)
	for _, measure := range distinct(all, func(s *Series) string { return s.Measure }) {
		cells := []string{measure}
		for _, contender := range contenders {
			cells = append(cells, r.find(Subject{KCP: kcp, Measure: measure, Contender: contender}).cell())
		}
		row(w, cells...)
	}
}

var marks = map[Quality]string{AtLeast: ">"}

func (s *Series) cell() string {
	switch {
	case s == nil:
		return ""
	case number(s.Min) == number(s.Max):
		return marks[s.Quality] + number(s.Median)
	}
	return fmt.Sprintf("%s%s (%s-%s)", marks[s.Quality], number(s.Median), number(s.Min), number(s.Max))
}

func header(w io.Writer, cells ...string) {
	fmt.Fprintln(w)
	row(w, cells...)
	row(w, slices.Repeat([]string{"---"}, len(cells))...)
}

func row(w io.Writer, cells ...string) { fmt.Fprintf(w, "| %s\t|\n", strings.Join(cells, "\t| ")) }

// number keeps about three digits.
func number(value float64) string {
	scale := 100.0
	if value >= 100 {
		scale = 1
	} else if value >= 10 {
		scale = 10
	}
	return strconv.FormatFloat(math.Round(value*scale)/scale, 'f', -1, 64)
}

// distinct keeps the order of first appearance.
func distinct(all []*Series, name func(*Series) string) (names []string) {
	for _, series := range all {
		if !slices.Contains(names, name(series)) {
			names = append(names, name(series))
		}
	}
	return names
}
