package retry

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
)

var (
	errRoute   = &apierrors.StatusError{ErrStatus: metav1.Status{Code: 404, Message: routeMessage}}
	errRefused = &kube.ConnectionError{Server: "kcp", Err: errors.New("connection refused")}
)

func TestErrorsAreClassifiedByWhatTheyProve(t *testing.T) {
	forbidden := func(cause string) error { return apierrors.NewForbidden(kube.Services, "web", errors.New(cause)) }
	for name, c := range map[string]struct {
		err  error
		want Class
	}{
		"missing object":          {apierrors.NewNotFound(kube.Services, "web"), NotFound},
		"missing route":           {errRoute, RouteMissing},
		"route that client names": {apierrors.NewGenericServerResponse(404, "get", kube.Namespaces, "", "404 page not found", 0, true), RouteMissing},
		"not in discovery":        {fmt.Errorf("services: %w", ErrNotServed), RouteMissing},
		"parked":                  {&Parked{Cause: errRoute}, RouteMissing},
		"RBAC":                    {forbidden(`User "syncer" cannot patch resource "services"`), Forbidden},
		"quota":                   {forbidden("exceeded quota: none"), Rejected},
		"quota quoting RBAC":      {forbidden(`policy says: forbidden: User "x"`), Rejected},
		"invalid":                 {apierrors.NewInvalid(kube.Services.WithVersion("v1").GroupVersion().WithKind("Service").GroupKind(), "web", nil), Rejected},
		"unknown field":           {apierrors.NewInternalError(errors.New("failed to create typed patch object: .spec.x")), Rejected},
		"server error":            {apierrors.NewInternalError(errors.New("etcd")), Failing},
		"conflict":                {apierrors.NewConflict(kube.Services, "web", errors.New("stale")), Conflict},
		"throttled":               {apierrors.NewTooManyRequests("slow down", 1), Throttled},
		"refused":                 {errRefused, Unreachable},
		"one slow request":        {&kube.ConnectionError{Err: context.DeadlineExceeded}, Failing},
	} {
		if got := Classify(c.err); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyTheObjectsOwnNameProvesItGone(t *testing.T) {
	if Gone(errRoute, "web") || Gone(apierrors.NewNotFound(kube.Namespaces, "shop"), "web") || Gone(nil, "web") {
		t.Error("something else that is missing counts as the object")
	}
	if !Gone(apierrors.NewNotFound(kube.Services, "web"), "web") {
		t.Error("the object's own 404 does not count")
	}
}

func TestNoDelayPassesTheCeiling(t *testing.T) {
	backoff := Backoff{First: time.Second, Max: time.Hour}
	for failures := range 200 {
		if delay := backoff.Delay(failures, apierrors.NewTooManyRequests("", failures)); delay > MaxDelay || delay < min(time.Duration(failures)*time.Second, MaxDelay) {
			t.Errorf("after %d failures and as many seconds of Retry-After, the delay is %s", failures, delay)
		}
	}
}

func TestATenantsRuleIsAboutOneObjectWhateverItsCode(t *testing.T) {
	for _, message := range []string{
		`admission webhook "own.example.com" denied the request: no`,
		`services "web" is forbidden: ValidatingAdmissionPolicy 'own' with binding 'own' denied request: no`,
	} {
		for code := int32(400); code < 600; code++ {
			status := metav1.Status{Code: code, Message: message, Details: &metav1.StatusDetails{Name: "web"}}
			if got := Classify(&apierrors.StatusError{ErrStatus: status}); got != Rejected {
				t.Fatalf("%d %s: got %q", code, message, got)
			}
		}
	}
}
