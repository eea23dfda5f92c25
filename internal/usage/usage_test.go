package usage

import (
	"testing"

	"github.com/syncer/syncer/internal/quota"
)

func TestStateFollowsTheFullestLimit(t *testing.T) {
	const hard = `"hard":{"pods":"10","requests.cpu":"2","services.nodeports":"0"}`
	for report, want := range map[string]string{
		`{"used":{"pods":"500"}}`: "none",
		`{` + hard + `}`:          "within",
		`{` + hard + `,"used":{"pods":"7","requests.cpu":"1599m"}}`: "within",
		`{` + hard + `,"used":{"pods":"1","requests.cpu":"1600m"}}`: "near",
		`{` + hard + `,"used":{"pods":"10"}}`:                       "full",
		`{` + hard + `,"used":{"pods":"11"}}`:                       "full",
		`{` + hard + `,"used":{"services.nodeports":"1"}}`:          "full",
	} {
		if got := state(quota.ParseReport(report)); got != want {
			t.Errorf("%s is %s, want %s", report, got, want)
		}
	}
}
