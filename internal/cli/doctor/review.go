package doctor

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/diagnose"
)

const reviewsAtOnce = 8

var reviewResource = authorizationv1.SchemeGroupVersion.WithResource("subjectaccessreviews")

// reviewAccount is review for a ServiceAccount, which a server would authorize even if it did not exist.
func reviewAccount(
	ctx context.Context, api *remote.API, namespace, name string, rules map[string][]rbacv1.PolicyRule,
	extra map[string]authorizationv1.ExtraValue,
) (*diagnose.Access, error) {
	user := "system:serviceaccount:" + namespace + ":" + name
	account, err := remote.ClientFor[metav1.PartialObjectMetadata](api, kcp.ServiceAccountResource, namespace).Find(ctx, name)
	if account == nil {
		return &diagnose.Access{User: user, Gone: err == nil}, err
	}
	groups := []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + namespace}
	return review(ctx, api, authorizationv1.SubjectAccessReviewSpec{User: user, Groups: groups, Extra: extra}, rules)
}

// review asks the server which of the rules, given by namespace, a user lacks. A review stores nothing.
func review(
	ctx context.Context, api *remote.API, who authorizationv1.SubjectAccessReviewSpec, rules map[string][]rbacv1.PolicyRule,
) (*diagnose.Access, error) {
	questions := questionsOf(rules)
	allowed := make([]bool, len(questions))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(reviewsAtOnce)
	for i := range questions {
		group.Go(func() error {
			question := &authorizationv1.SubjectAccessReview{TypeMeta: remote.TypeMeta(reviewResource, "SubjectAccessReview"), Spec: who}
			question.Spec.ResourceAttributes = &questions[i]
			answer, err := remote.ClientFor[authorizationv1.SubjectAccessReview](api, reviewResource, "").Create(ctx, question)
			allowed[i] = err == nil && answer.Status.Allowed
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("asking what %s may do: %w", who.User, err)
	}
	result := &diagnose.Access{User: who.User}
	for i, q := range questions {
		if !allowed[i] {
			resource := path.Join(schema.GroupResource{Group: q.Group, Resource: q.Resource}.String(), q.Subresource)
			result.Denied = append(result.Denied, diagnose.Right{Verb: q.Verb, Resource: resource, Namespace: q.Namespace})
		}
	}
	return result, nil
}

// questionsOf spells out rules of one group and at most one name, as all of ours are.
func questionsOf(rules map[string][]rbacv1.PolicyRule) (questions []authorizationv1.ResourceAttributes) {
	for _, namespace := range slices.Sorted(maps.Keys(rules)) {
		for _, r := range rules[namespace] {
			for _, resource := range r.Resources {
				q := authorizationv1.ResourceAttributes{Namespace: namespace, Group: r.APIGroups[0], Name: strings.Join(r.ResourceNames, "")}
				q.Resource, q.Subresource, _ = strings.Cut(resource, "/")
				for _, q.Verb = range r.Verbs {
					if !slices.Contains(questions, q) {
						questions = append(questions, q)
					}
				}
			}
		}
	}
	return questions
}
