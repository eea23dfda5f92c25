package kube

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// Open starts a read that may never end, such as a watch. The caller closes it.
func Open(ctx context.Context, c Client, path string, query url.Values) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: path, query: query})
}

// Upgrade turns a connection over to another protocol. The client must have been connected with HTTP1.
func Upgrade(ctx context.Context, c Client, path, protocol string) (io.ReadWriteCloser, error) {
	body, err := c.open(ctx, request{method: http.MethodGet, path: path, upgrade: protocol})
	if err != nil {
		return nil, err
	}
	conn, ok := body.(io.ReadWriteCloser)
	if !ok {
		body.Close()
		return nil, fmt.Errorf("%s does not speak %s", c.URL, protocol)
	}
	return conn, nil
}
