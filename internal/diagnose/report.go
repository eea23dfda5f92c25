package diagnose

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// exitCodes has the outcomes that keep a report from passing, the worst first.
// Code 1 is left for a command that could not run.
var exitCodes = []struct {
	status Status
	code   int
}{{Failed, 2}, {Waiting, 4}, {Unchecked, 3}}

// Report is the output of doctor or trace.
type Report struct {
	Workspace string    `json:"workspace"`
	Status    Status    `json:"status"`
	ExitCode  int       `json:"exitCode"`
	Findings  []Finding `json:"findings"`
}

// NewReport sums the findings up, and makes their text safe to print in either format.
func NewReport(workspace string, findings []Finding) Report {
	r := Report{Workspace: escape(workspace), Status: OK}
	for _, f := range findings {
		f.Subject, f.Message, f.Advice, f.Details = escape(f.Subject), escape(f.Message), escape(f.Advice), slices.Clone(f.Details)
		for i, detail := range f.Details {
			f.Details[i] = escape(detail)
		}
		r.Findings = append(r.Findings, f)
	}
	for _, exit := range exitCodes {
		if r.count(exit.status) > 0 {
			r.Status, r.ExitCode = exit.status, exit.code
			break
		}
	}
	return r
}

func (r Report) count(status Status) (n int) {
	for _, f := range r.Findings {
		if f.Status == status {
			n++
		}
	}
	return n
}

// escape spells out whatever could steer a terminal or forge a line, since tenants write much of the text.
func escape(text string) string {
	var out strings.Builder
	for _, r := range strings.ToValidUTF8(text, string(utf8.RuneError)) {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// WriteJSON writes the report for scripts.
func (r Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "    ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}

// WriteText writes the report for people. Each command has a line of its own, to be copied whole.
func (r Report) WriteText(w io.Writer) error {
	var out strings.Builder
	for _, f := range r.Findings {
		label := string(f.Status)
		if f.Status == Failed {
			label = strings.ToUpper(label)
		}
		fmt.Fprintf(&out, "%-10s %s: %s\n", label, strings.TrimSpace(f.Check+" "+f.Subject), f.Message)
		writeIndented(&out, "- ", f.Details...)
		writeIndented(&out, "", f.Advice)
		writeIndented(&out, "    ", f.Fix...)
		if len(f.Inspect) > 0 {
			writeIndented(&out, "", "To see more:")
		}
		writeIndented(&out, "    ", f.Inspect...)
	}
	var counts []string
	for _, status := range []Status{Failed, Waiting, Unchecked, Warning, Skipped, OK} {
		if n := r.count(status); n > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", n, status))
		}
	}
	_, err := fmt.Fprintf(w, "%s\n%s: %s\n", &out, r.Workspace, strings.Join(counts, ", "))
	return err
}

func writeIndented(out *strings.Builder, prefix string, lines ...string) {
	for _, line := range lines {
		if line != "" {
			fmt.Fprintf(out, "%11s%s%s\n", "", prefix, line)
		}
	}
}
