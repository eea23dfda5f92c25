package admission

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// outcome is what came of a trial.
type outcome struct {
	err      error
	warnings []string
	// predecessor is true while the copy of an earlier namesake has the name, and its share of any quota.
	predecessor bool
	// standIn is true if it was tried in an empty namespace.
	standIn bool
	// refusedBefore is true for a change of labels or annotations on an object that is stored with an error. It may say keep or paused.
	refusedBefore bool
}

var (
	// notReady matches what the cluster says of a namespace that it is still setting up.
	notReady = regexp.MustCompile(`error looking up service account|status unknown for quota`)
	// missing matches a webhook's complaint about another object, whose copy may be on its way.
	missing = regexp.MustCompile(`not found|does not exist`)
	// taken matches a port or an address that the tenant's previous write may be about to free.
	taken = regexp.MustCompile(`already allocated`)
)

// verdict turns an outcome into kcp's answer, with every text passed through inTenantsNames. Its error means that there is none.
func verdict(o outcome, inTenantsNames func(string) string) (admissionv1.AdmissionResponse, error) {
	response := admissionv1.AdmissionResponse{Allowed: true}
	for _, warning := range o.warnings {
		response.Warnings = append(response.Warnings, inTenantsNames(warning))
	}
	warn := func() (admissionv1.AdmissionResponse, error) {
		response.Warnings = append(response.Warnings, inTenantsNames(translate.Concise(o.err)))
		return response, nil
	}
	status, _ := kube.StatusOf(o.err)
	switch {
	case o.err == nil, apierrors.IsAlreadyExists(o.err), errors.Is(o.err, errUnsure):
		return response, nil
	case o.refusedBefore && (errors.As(o.err, new(translate.Refusal)) || retry.Classify(o.err) == retry.Rejected):
		return warn()
	case errors.As(o.err, new(translate.Refusal)):
		status = metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden}
	case retry.Classify(o.err) != retry.Rejected, notReady.MatchString(status.Message), o.predecessor && status.Code == http.StatusForbidden:
		return response, o.err
	case onlyTaken(status), strings.HasPrefix(status.Message, "admission webhook ") && (o.standIn || missing.MatchString(status.Message)):
		return warn()
	}
	status = *status.DeepCopy()
	status.Status, status.Message = metav1.StatusFailure, inTenantsNames(translate.Concise(o.err))
	if status.Code >= http.StatusInternalServerError {
		status.Code = http.StatusBadRequest // An apply refuses an unknown field with 500, and clients would try again.
	}
	if status.Details != nil {
		for i, cause := range status.Details.Causes {
			status.Details.Causes[i].Message = inTenantsNames(translate.ConciseCause(cause))
		}
	}
	response.Allowed, response.Result = false, &status
	return response, nil
}

func onlyTaken(status metav1.Status) bool {
	return status.Details != nil && len(status.Details.Causes) > 0 &&
		!slices.ContainsFunc(status.Details.Causes, func(cause metav1.StatusCause) bool { return !taken.MatchString(cause.Message) })
}
