package diagnose

import (
	"fmt"
	"slices"
	"strings"
)

// Status is the outcome of one check. Scripts depend on its values.
type Status string

// The outcomes.
const (
	// OK means that the check was made and passed.
	OK Status = "ok"
	// Warning is worth knowing, and may well be intended.
	Warning Status = "warning"
	// Waiting is something under way that should end by itself.
	Waiting Status = "waiting"
	// Failed needs somebody to act.
	Failed Status = "failed"
	// Unchecked means that a request was refused or failed, so nothing is known.
	Unchecked Status = "unchecked"
	// Skipped means that the check is out of this run's reach by design.
	Skipped Status = "skipped"
)

// Finding is the result of one check of one thing.
type Finding struct {
	Check   string   `json:"check"`
	Subject string   `json:"subject,omitempty"`
	Status  Status   `json:"status"`
	Message string   `json:"message"`
	Details []string `json:"details,omitempty"`
	// Advice says what to do, and what to know before running Fix.
	Advice string `json:"advice,omitempty"`
	// Fix holds shell commands that change something, and Inspect ones that only read.
	Fix     []string `json:"fix,omitempty"`
	Inspect []string `json:"inspect,omitempty"`
}

func (f Finding) advise(advice string, fix ...string) Finding {
	f.Advice, f.Fix = advice, fix
	return f
}

func (f Finding) inspect(commands ...string) Finding {
	f.Inspect = commands
	return f
}

// maxDetails keeps a finding short in a location of any size.
const maxDetails = 20

func (f Finding) list(details []string) Finding {
	f.Details = slices.Clone(details[:min(len(details), maxDetails)])
	if extra := len(details) - maxDetails; extra > 0 {
		f.Details = append(f.Details, fmt.Sprintf("and %d more", extra))
	}
	return f
}

// topic is one check of one subject, before its outcome is known.
type topic struct{ check, subject string }

func (t topic) is(status Status, format string, args ...any) Finding {
	return Finding{Check: t.check, Subject: t.subject, Status: status, Message: fmt.Sprintf(format, args...)}
}

func (t topic) unchecked(err error) Finding {
	return t.is(Unchecked, "not checked: %s", strings.ReplaceAll(err.Error(), "\n", "; "))
}

// orElse returns the findings or, if there are none, the one that says that all is well.
func orElse(findings []Finding, well Finding) []Finding {
	if len(findings) == 0 {
		return []Finding{well}
	}
	return findings
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
