package resourcename

import (
	"strings"
	"testing"

	"github.com/syncer/syncer/internal/cli/clitest"
)

var importedWidgets = []Resource{
	Known("example.com", "widgets", "Widget", "wd"),
	Known("example.com", "widgets", "Widget", "wd"), // A second target's import.
	Known("example.org", "widgets", "Widget"),
	Known("serving.knative.dev", "services", "Service", "ksvc"),
}

func TestResourceNamesAreTakenAsTyped(t *testing.T) {
	for typed, want := range map[string]string{
		"deployments, Deployment.apps,deploy,DEPLOYMENTS.v1.apps": "deployments.apps",
		"\uFEFFsvc\r\n pods.v1 ,,pvc.core":                        "persistentvolumeclaims pods services",
		"services":                                                "services",
		"ksvc":                                                    "services.serving.knative.dev",
		"wd,Widget.example.org":                                   "widgets.example.com widgets.example.org",
		"Gadgets.v1beta1.Example.com":                             "gadgets.example.com",
	} {
		got, notes, err := Resolve([]string{typed}, importedWidgets)
		if strings.Join(got, " ") != want || notes != nil || err != nil {
			t.Errorf("%q gave %v, %v, %v; want %s", typed, got, notes, err, want)
		}
	}
}

func TestAGuessedPluralIsPointedOut(t *testing.T) {
	for typed, want := range map[string]string{
		"Policy.example.com": "policies.example.com", "Class.example.com": "classes.example.com", "sheep.example.com": "sheep.example.com",
	} {
		got, notes, err := Resolve([]string{typed}, nil)
		if err != nil || got[0] != want || len(notes) != 1 || !strings.Contains(notes[0], want) {
			t.Errorf("%q gave %v, %v, %v; want %s and a note", typed, got, notes, err, want)
		}
	}
}

func TestEveryBadResourceNameIsNamed(t *testing.T) {
	_, _, err := Resolve([]string{"widgets,gadgets,jobs.apps", "*.example.com,pods/exec,.example.com"}, importedWidgets)
	clitest.RequireError(t, err, `"widgets" is ambiguous; write one of widgets.example.com, widgets.example.org`,
		`"gadgets"`, `"jobs.apps"`, `"*.example.com"`, `"pods/exec"`, `".example.com"`)
}
