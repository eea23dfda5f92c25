package streams

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/syncer/syncer/internal/route"
)

func TestProxyAnswersAsKubernetesDoes(t *testing.T) {
	const base, link = "/clusters/shop/api/v1/namespaces/a/pods/web:80/proxy", `<a href="/next">`
	large, dense := link+strings.Repeat(" ", maxPage), strings.Repeat(link, maxPage/len(link))
	pod := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			w.Header().Set("Location", "/next")
			w.WriteHeader(http.StatusFound)
		case "/page":
			fmt.Fprint(w, link)
		case "/large":
			fmt.Fprint(w, large)
		case "/dense":
			fmt.Fprint(w, dense)
		default:
			fmt.Fprint(w, r.Method, " ", r.RequestURI)
		}
	}))
	defer pod.Close()
	for _, tc := range []struct{ method, below, want string }{
		{"GET", "/a%2Fb?c=d", "200 GET /a%2Fb?c=d"},
		{"POST", "", "200 POST /"},
		{"HEAD", "?c=d", "301 " + base + "/?c=d"},
		{"GET", "/moved", "302 " + base + "/next"},
		{"GET", "/page", `200 <a href="` + base + `/next">`},
		{"GET", "/large", "200 " + large},
		{"GET", "/dense", "200 " + dense},
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), tc.method, base+tc.below, nil)
		asked, err := route.Parse(r.URL.EscapedPath())
		if err != nil {
			t.Fatal(err)
		}
		forwardToPod(w, r, asked, pod.URL)
		if got := fmt.Sprint(w.Code, " ", w.Header().Get("Location"), w.Body); got != tc.want {
			t.Errorf("%s %s gives %.200q, want %.200q", tc.method, tc.below, got, tc.want)
		}
	}
}
