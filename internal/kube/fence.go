package kube

import "context"

// A fence stops the writes of a process that may no longer hold its lease.
// Cancelling its work is not enough: a process that was frozen wakes with
// writes ready to go, before it learns that it has been replaced.
//
// The fence travels in the context, so it covers whatever client a write goes through.

type fenceKey struct{}

// FencedError is the error of a write that a fence stopped. Nothing was sent.
type FencedError struct{ Err error }

func (e *FencedError) Error() string { return e.Err.Error() }
func (e *FencedError) Unwrap() error { return e.Err }

// WithFence returns a context under which a write is sent only if check, and every fence that ctx already has, returns nil.
func WithFence(ctx context.Context, check func() error) context.Context {
	return context.WithValue(ctx, fenceKey{}, func() error {
		if err := CheckFences(ctx); err != nil {
			return err
		}
		return check()
	})
}

// CheckFences returns why no write may be sent under ctx, or nil.
func CheckFences(ctx context.Context) error {
	if check, fenced := ctx.Value(fenceKey{}).(func() error); fenced {
		return check()
	}
	return nil
}
