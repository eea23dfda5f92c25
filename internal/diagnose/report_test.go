package diagnose

import (
	"io"
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

var awkwardTexts = []string{"", "plain", "two words", "it's", `"$HOME" $(echo x) ` + "`echo x`", "a;b|c&d>e", "*", "~", "=x", "#x", "a\\b", "line\nbreak'", "\x1b[2J1", "\u009b\u202e", "\xff", "żółć"}

func TestAShellReadsEachWordAsItsText(t *testing.T) {
	for _, text := range awkwardTexts {
		command := words("printf", "[%s]", text)
		got, err := exec.CommandContext(t.Context(), "bash", "-c", command).Output()
		if err != nil || string(got) != "["+text+"]" || escape(command) != command {
			t.Errorf("%q prints %q, %v", command, got, err)
		}
	}
}

func TestNoTextSteersTheTerminalOrAddsALine(t *testing.T) {
	write := func(text string, format func(Report, io.Writer) error) string {
		var out strings.Builder
		f := Finding{Check: "c", Status: Failed, Subject: text, Message: text, Advice: text, Details: []string{text}}
		if err := format(NewReport(text, []Finding{f}), &out); err != nil {
			t.Fatal(err)
		}
		return out.String()
	}
	for _, format := range []func(Report, io.Writer) error{Report.WriteText, Report.WriteJSON} {
		lines := strings.Count(write("plain", format), "\n")
		for _, text := range awkwardTexts[1:] {
			if out := write(text, format); strings.Count(out, "\n") != lines || strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }) {
				t.Errorf("%q is printed as %q", text, out)
			}
		}
	}
}

func TestTheGravestOutcomeSetsTheExitCode(t *testing.T) {
	var findings []Finding
	for _, step := range []struct {
		status Status
		code   int
	}{{OK, 0}, {Skipped, 0}, {Warning, 0}, {Unchecked, 3}, {Waiting, 4}, {Failed, 2}} {
		findings = append(findings, Finding{Status: step.status})
		if got := NewReport("", findings).ExitCode; got != step.code {
			t.Errorf("with %s it is %d, want %d", step.status, got, step.code)
		}
	}
}
