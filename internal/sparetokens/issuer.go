package sparetokens

import (
	"context"
	"fmt"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// Refused reports whether asking kcp again would not help.
func Refused(err error) bool {
	class := retry.Classify(err)
	return class == retry.Forbidden || class == retry.RouteMissing || class == retry.NotFound || class == retry.Rejected
}

// IssuerFor returns nil unless kcp says that the client is a ServiceAccount. That must be one of the given logical cluster.
func IssuerFor(ctx context.Context, kcp kube.Client, cluster string) (Issuer, error) {
	kind := func(name string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: authenticationv1.SchemeGroupVersion.String(), Kind: name}
	}
	reviews := kube.Ref{Cluster: cluster, Resource: authenticationv1.SchemeGroupVersion.WithResource("selfsubjectreviews")}
	self, err := kube.Create[authenticationv1.SelfSubjectReview](ctx, kcp, reviews, authenticationv1.SelfSubjectReview{TypeMeta: kind("SelfSubjectReview")})
	if Refused(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("ask kcp who we are: %w", err)
	}
	account, isAccount := strings.CutPrefix(self.Status.UserInfo.Username, "system:serviceaccount:")
	if !isAccount {
		return nil, nil
	}
	ref := kube.Ref{Cluster: cluster, Resource: kube.ServiceAccounts.WithVersion("v1"), Subresource: "token"}
	ref.Namespace, ref.Name, _ = strings.Cut(account, ":")
	request := authenticationv1.TokenRequest{TypeMeta: kind("TokenRequest"), Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(Lifetime.Seconds()))}}
	return func(ctx context.Context) (string, error) {
		issued, err := kube.Create[authenticationv1.TokenRequest](ctx, kcp, ref, request)
		if err != nil {
			return "", err
		}
		return issued.Status.Token, nil
	}, nil
}
