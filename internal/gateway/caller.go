package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
)

// caller is whoever sent a request.
type caller struct {
	identity http.Header
	// kcp asks with the caller's credentials.
	kcp kube.Client
}

// callerOf takes the credentials off the request, so that whatever is done with it next cannot leak them.
func (g *gateway) callerOf(r *http.Request) caller {
	c := caller{identity: route.TakeIdentity(r.Header)}
	c.kcp = kube.Client{URL: g.kcpServer, Transport: c.signing(roundTripper(g.askKCP))}
	return c
}

// signing is only for kcp and for other replicas.
func (c caller) signing(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		maps.Copy(r.Header, c.identity)
		return next.RoundTrip(r)
	})
}

// may returns nil only if kcp says that the caller has the right in that workspace.
func (c caller) may(ctx context.Context, workspace string, right authorizationv1.ResourceAttributes) error {
	if c.identity.Get("Authorization") == "" {
		return apierrors.NewUnauthorized("the gateway needs a token; a client certificate cannot pass through it")
	}
	version := authorizationv1.SchemeGroupVersion
	review, err := kube.Create[authorizationv1.SelfSubjectAccessReview](ctx, c.kcp,
		kube.Ref{Cluster: workspace, Resource: version.WithResource("selfsubjectaccessreviews")},
		authorizationv1.SelfSubjectAccessReview{
			TypeMeta: metav1.TypeMeta{APIVersion: version.String(), Kind: "SelfSubjectAccessReview"},
			Spec:     authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &right},
		})
	if err != nil || review.Status.Allowed {
		return err
	}
	where := "workspace " + workspace
	if right.Namespace != "" {
		where = "namespace " + right.Namespace + " of " + where
	}
	resource := strings.TrimSuffix(right.Resource+"/"+right.Subresource, "/")
	return route.Refusal(http.StatusForbidden, metav1.StatusReasonForbidden, "%s is forbidden: you cannot %s resource %q in API group %q in %s",
		strings.TrimSpace(right.Resource+" "+right.Name), right.Verb, resource, right.Group, where)
}

// mayAsk is may for a request on a route.
func (c caller) mayAsk(r *http.Request, asked route.Route) error {
	right, err := asked.Right(r.Method, r.URL.Query())
	if err != nil {
		return err
	}
	return c.may(r.Context(), asked.Workspace, right)
}

// name is for the audit line. Where kcp does not tell it, a digest still shows which lines are of one token.
func (c caller) name(ctx context.Context, workspace string) string {
	token := c.identity.Get("Authorization")
	if token == "" {
		return "anonymous"
	}
	version := authenticationv1.SchemeGroupVersion
	review, err := kube.Create[authenticationv1.SelfSubjectReview](ctx, c.kcp,
		kube.Ref{Cluster: workspace, Resource: version.WithResource("selfsubjectreviews")},
		metav1.TypeMeta{APIVersion: version.String(), Kind: "SelfSubjectReview"})
	digest := fmt.Sprintf("token %.6x", sha256.Sum256([]byte(token)))
	if err != nil {
		return digest
	}
	name := cmp.Or(review.Status.UserInfo.Username, digest)
	if c.identity.Get("Impersonate-User") != "" {
		return name + ", impersonated by " + digest
	}
	return name
}
