package gatewayaddress

import "testing"

func TestAddressesAreTakenAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{
		" HTTPS://Gateway.example.com/ ": "https://gateway.example.com", "gateway:8443": "https://gateway:8443", "[::1]:1": "https://[::1]:1",
		"": "", "http://gateway": "", "https://user:secret@gateway": "", "gateway/path": "", "gateway?x": "", "gate way": "",
	} {
		if got, err := Parse(typed, ""); got.URL != want || (err == nil) != (want != "") {
			t.Errorf("%q gives %q and %v", typed, got.URL, err)
		}
	}
}
