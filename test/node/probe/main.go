// Command probe is the tenants' application on the real node. It serves HTTP on the ports
// in its arguments, and does from inside its pod what a request asks. With none it only sleeps.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/test/tenanthooks/hookserver"
)

func main() {
	handle("/whoami", func(context.Context, url.Values) (string, error) { return os.Getenv("WHO"), nil })
	handle("/lookup", lookUp)
	handle("/stream", stream)
	if name := os.Getenv("FIRST_LOOKUP"); name != "" {
		address, err := lookUpAddress(name)
		handle("/first", func(context.Context, url.Values) (string, error) { return address, err })
	}
	handle("/get", func(ctx context.Context, query url.Values) (string, error) {
		return get(ctx, &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}, query.Get("url"))
	})
	handle("/api", callAPI)
	handle("/read", func(_ context.Context, query url.Values) (string, error) {
		data, err := os.ReadFile(query.Get("file"))
		return string(data), err
	})
	handle("/write", func(_ context.Context, query url.Values) (string, error) {
		return "", os.WriteFile(query.Get("file"), []byte(query.Get("text")), 0o600)
	})
	http.HandleFunc("/headers", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header) })
	http.HandleFunc("/page", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `<a href="/whoami">`) })
	for _, port := range os.Args[1:] {
		go func() { log.Fatal(http.ListenAndServe(":"+port, nil)) }()
	}
	if port := os.Getenv("WEBHOOK_PORT"); port != "" {
		go func() {
			log.Fatal(http.ListenAndServeTLS(":"+port, "/tls/tls.crt", "/tls/tls.key", hookserver.Handler()))
		}()
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	<-stop
}

// handle gives a failure as the answer too, after "error: ".
func handle(path string, do func(context.Context, url.Values) (string, error)) {
	http.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		answer, err := do(r.Context(), r.URL.Query())
		if err != nil {
			answer = "error: " + err.Error()
		}
		fmt.Fprint(w, answer)
	})
}

type apiClient struct {
	*http.Client
	server string
}

// inCluster lives as long as the program, like an operator's client.
var inCluster = sync.OnceValues(func() (apiClient, error) {
	config, err := rest.InClusterConfig()
	if err != nil {
		return apiClient{}, err
	}
	client, err := rest.HTTPClientFor(config)
	return apiClient{client, config.Host}, err
})

// callAPI asks the server that the pod's environment names, or another host.
func callAPI(ctx context.Context, query url.Values) (string, error) {
	client, err := inCluster()
	if err != nil {
		return "", err
	}
	if host := query.Get("host"); host != "" {
		client.server = "https://" + host
	}
	return get(ctx, client.Client, client.server+query.Get("path"))
}

func get(ctx context.Context, client *http.Client, address string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
