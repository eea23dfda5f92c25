package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/syncer/syncer/pkg/apis/workload"
)

const (
	// requestTimeout outlasts a slow admission webhook's default of 10 s.
	requestTimeout = 20 * time.Second
	maxErrorBody   = 64 << 10
)

// Client sends each request once: retrying is up to the caller, who knows
// what else is waiting.
type Client struct {
	// URL is the server's base, without /clusters/NAME.
	URL       string
	Transport http.RoundTripper
	// Limiter, if set, caps the rate of everything but watches.
	Limiter flowcontrol.RateLimiter
	// Origin is set for a client that was made from a kubeconfig.
	Origin Origin
}

// At returns a client for another server, with the same credentials and cap.
func (c Client) At(serverURL string) Client {
	c.URL = strings.TrimRight(serverURL, "/")
	return c
}

type request struct {
	method      string
	path        string
	query       url.Values
	contentType string
	accept      string
	upgrade     string
	body        []byte
	timeout     time.Duration
}

// Read decodes the document at a path, such as a discovery document.
func Read[T any](ctx context.Context, c Client, path string) (*T, error) {
	return call[T](ctx, c, request{method: http.MethodGet, path: path})
}

// ReadLarge is Read for a document of megabytes, such as OpenAPI. What T has no field for is skipped without being held.
func ReadLarge[T any](ctx context.Context, c Client, path string) (*T, error) {
	document, err := call[streamed[T]](ctx, c, request{method: http.MethodGet, path: path, timeout: listTimeout})
	if err != nil {
		return nil, err
	}
	return &document.value, nil
}

// Get reads an object from the server's storage, never from a cache.
func Get[T any](ctx context.Context, c Client, ref Ref) (*T, error) {
	return Read[T](ctx, c, ref.Path())
}

// Create adds an object to the collection at ref.
func Create[T, Body any](ctx context.Context, c Client, ref Ref, object Body) (*T, error) {
	if ref.Subresource == "" {
		ref.Name = ""
	}
	return write[T](ctx, c, request{method: http.MethodPost, path: ref.Path(), contentType: "application/json"}, object)
}

// Update replaces the object at ref. It fails with a conflict unless the object has the stored resource version.
func Update[T, Body any](ctx context.Context, c Client, ref Ref, object Body) (*T, error) {
	return write[T](ctx, c, request{method: http.MethodPut, path: ref.Path(), contentType: "application/json"}, object)
}

// Patch sends a JSON merge patch.
func Patch[T, Body any](ctx context.Context, c Client, ref Ref, patch Body) (*T, error) {
	return write[T](ctx, c, request{method: http.MethodPatch, path: ref.Path(), contentType: string(types.MergePatchType)}, patch)
}

// Step is one operation of a JSON patch. A test for null also passes where the field is absent.
type Step struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// PatchSteps sends a JSON patch. A test that fails makes it Invalid.
func PatchSteps(ctx context.Context, c Client, ref Ref, steps ...Step) (*Object, error) {
	return write[Object](ctx, c, request{method: http.MethodPatch, path: ref.Path(), contentType: string(types.JSONPatchType)}, steps)
}

// PatchStrategically sends a strategic merge patch, which only built-in kinds take.
func PatchStrategically(ctx context.Context, c Client, ref Ref, dryRun bool, patch Map) error {
	req := request{method: http.MethodPatch, path: ref.Path(), contentType: string(types.StrategicMergePatchType)}
	if dryRun {
		req.query = url.Values{"dryRun": {metav1.DryRunAll}}
	}
	_, err := write[struct{}](ctx, c, req, patch)
	return err
}

// Apply sends a forced server-side apply.
func Apply(ctx context.Context, c Client, ref Ref, object Map) (*Object, error) {
	return write[Object](ctx, c, request{
		method: http.MethodPatch, path: ref.Path(), contentType: string(types.ApplyPatchType),
		query: url.Values{"force": {"true"}},
	}, object)
}

// Delete removes the object with that UID and no namesake. Its dependents
// follow in the background; by default a Job would leave its pods running.
func Delete(ctx context.Context, c Client, ref Ref, uid types.UID) error {
	return DeleteIf(ctx, c, ref, metav1.Preconditions{UID: &uid}, metav1.DeletePropagationBackground)
}

// DeleteUnchanged is Delete, and fails with a conflict if the object has changed since it was read.
func DeleteUnchanged(ctx context.Context, c Client, ref Ref, object *Object) error {
	return DeleteIf(ctx, c, ref, metav1.Preconditions{UID: &object.UID, ResourceVersion: &object.ResourceVersion},
		metav1.DeletePropagationBackground)
}

// DeleteIf removes the object if it meets the preconditions.
func DeleteIf(ctx context.Context, c Client, ref Ref, preconditions metav1.Preconditions, policy metav1.DeletionPropagation) error {
	body, err := json.Marshal(metav1.DeleteOptions{
		TypeMeta:      metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"},
		Preconditions: &preconditions, PropagationPolicy: &policy,
	})
	if err != nil {
		return err
	}
	_, err = call[struct{}](ctx, c, request{method: http.MethodDelete, path: ref.Path(), contentType: "application/json", body: body})
	return err
}

func write[T, Body any](ctx context.Context, c Client, req request, body Body) (*T, error) {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	// Escaped markup is six times its size, which could pass the request limit.
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(body); err != nil {
		return nil, fmt.Errorf("encode request: %w", err)
	}
	req.body = buffer.Bytes()
	if req.query == nil {
		req.query = url.Values{}
	}
	if req.contentType == string(types.ApplyPatchType) {
		req.body = escapeForYAML(req.body)
		// This spares the server a second parse in search of repeated keys. An apply refuses an unknown field all the same.
		req.query.Set("fieldValidation", metav1.FieldValidationIgnore)
	}
	req.query.Set("fieldManager", workload.FieldManager)
	return call[T](ctx, c, req)
}

// escapeForYAML escapes the characters that JSON takes literally but YAML, in
// which servers read an apply, refuses or folds into a space.
func escapeForYAML(data []byte) []byte {
	special := func(r rune) bool { return r >= 0x7f && r <= 0x9f || r == 0xfeff || r == 0xfffe || r == 0xffff }
	if !bytes.ContainsFunc(data, special) {
		return data
	}
	var out bytes.Buffer
	for _, r := range string(data) {
		if special(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.Bytes()
}

func call[T any](ctx context.Context, c Client, req request) (*T, error) {
	return callInto(ctx, c, req, new(T))
}

func callInto[T any](ctx context.Context, c Client, req request, result *T) (*T, error) {
	if c.Limiter != nil {
		if err := c.Limiter.Wait(ctx); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, max(req.timeout, requestTimeout))
	defer cancel()
	body, err := c.open(ctx, req)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return decodeAnswer(c.URL, body, result)
}

// open is the one place from which the syncer sends a request.
func (c Client) open(ctx context.Context, req request) (io.ReadCloser, error) {
	if req.method != http.MethodGet {
		if err := CheckFences(ctx); err != nil {
			return nil, &FencedError{Err: err}
		}
	}
	target := c.URL + req.path
	if len(req.query) > 0 {
		target += "?" + req.query.Encode()
	}
	httpReq, err := http.NewRequestWithContext(ctx, req.method, target, bytes.NewReader(req.body))
	if err != nil {
		return nil, err
	}
	httpReq.Header.Set("Accept", cmp.Or(req.accept, "application/json"))
	if req.contentType != "" {
		httpReq.Header.Set("Content-Type", req.contentType)
	}
	if req.upgrade != "" {
		httpReq.Header.Set("Connection", "Upgrade")
		httpReq.Header.Set("Upgrade", req.upgrade)
	}
	resp, err := c.Transport.RoundTrip(httpReq)
	if err != nil {
		return nil, &ConnectionError{Server: c.URL, Err: err}
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		defer resp.Body.Close()
		return nil, responseError(req.method, resp)
	}
	return resp.Body, nil
}
