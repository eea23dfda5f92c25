package spec

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// podEnv looks up what a source's pods need. copied may be nil.
func (c *Controller) podEnv(ctx context.Context, source upstream.Source, copied *kube.Object) (translate.PodEnv, error) {
	key := source.Key
	needs := translate.PodNeeds(key.Resource, source.Object)
	if copied != nil && translate.FixedPods(key.Resource) {
		if env := translate.StampOf(copied).Env; env != nil {
			c.keepResolver(ctx, source, *env)
			return *env, c.keepToken(ctx, source, needs, *env)
		}
	}
	account, err := c.account(source, needs.Account)
	if err != nil {
		return translate.PodEnv{}, err
	}
	env := translate.PodEnv{AccountCopied: c.config.Sources.Copied(kube.ServiceAccounts), Automount: true}
	if needs.ReadsAccount && !env.AccountCopied && needs.Account != "default" {
		env.Account = needs.Account
	}
	if automount := kube.Field[*bool](account.Object, "automountServiceAccountToken"); automount != nil {
		env.Automount = *automount
	}
	for _, secret := range kube.Field[[]corev1.LocalObjectReference](account.Object, "imagePullSecrets") {
		env.PullSecrets = append(env.PullSecrets, secret.Name)
	}
	if needs.Token(env.Automount) {
		if env.TokenSecret, err = c.token(ctx, account); err != nil {
			return env, err
		}
	}
	if needs.DNS && c.config.Nameserver != nil {
		env.Nameserver, err = c.config.Nameserver(ctx, key.Cluster)
	}
	return env, explainResolver(err)
}

// keepResolver asks for a resolver on behalf of pods that are tied to its address, as after the target was registered again.
func (c *Controller) keepResolver(ctx context.Context, source upstream.Source, env translate.PodEnv) {
	if env.Nameserver != "" && c.config.Nameserver != nil && !translate.Finished(source.Key.Resource, source.Object) {
		_, _ = c.config.Nameserver(ctx, source.Key.Cluster) // Once asked, it tries again by itself.
	}
}

// keepToken makes a deleted token again for pods that are tied to its name.
func (c *Controller) keepToken(ctx context.Context, source upstream.Source, needs translate.Needs, env translate.PodEnv) error {
	account, err := c.account(source, needs.Account)
	if err != nil || env.TokenSecret == "" || c.judge.KCP.Capabilities().MakesTokens ||
		translate.Finished(source.Key.Resource, source.Object) {
		return nil // The copy can do without.
	}
	_, err = c.token(ctx, account)
	return err
}

func (c *Controller) account(source upstream.Source, name string) (upstream.Source, error) {
	for _, resource := range [...]schema.GroupResource{kube.ServiceAccounts, kube.Secrets} {
		if _, listed := source.Shard.Mapping(resource); !listed {
			return upstream.Source{}, downstream.ErrNotListed
		}
	}
	account, found := source.Shard.Get(source.Key.Sibling(kube.ServiceAccounts, name))
	switch {
	case found && account.Abridged:
		return account, translate.Refusal(fmt.Sprintf("exceeded quota: ServiceAccount %q does not fit in the bytes that the workspace may have", name))
	case found && c.config.Upstream.State(account) != upstream.Blind:
	case c.judge.KCP.ClaimGap(source.Key.Cluster, kube.ServiceAccounts) != "":
		return account, c.claimNotAccepted(source.Key, kube.ServiceAccounts, fmt.Sprintf("ServiceAccount %q cannot be found", name))
	default:
		return account, waitingFor{reason: "ServiceAccountMissing", message: fmt.Sprintf("ServiceAccount %q does not exist", name)}
	}
	return account, nil
}

// tokenOwner returns the account whose token a Secret holds, or "".
func tokenOwner(secret *kube.Object) string {
	if name := secret.Annotations[corev1.ServiceAccountNameKey]; name != "" &&
		kube.Field[corev1.SecretType](secret, "type") == corev1.SecretTypeServiceAccountToken {
		return name
	}
	return ""
}

// awaitsToken is true in the moments before kcp fills a new token Secret, when a copy would only have to be written again.
func awaitsToken(secret *kube.Object) bool {
	return secret.Raw("data") == nil && tokenOwner(secret) != "" && time.Since(secret.CreationTimestamp.Time).Abs() < 5*time.Second
}

// token returns the name of the Secret that has, or is about to have, an account's token.
func (c *Controller) token(ctx context.Context, account upstream.Source) (string, error) {
	if !c.judge.KCP.Capabilities().MakesTokens {
		return c.ownToken(ctx, account)
	}
	// The oldest is the one that stays chosen longest.
	var oldest *kube.Object
	for _, secret := range c.config.Sources.List(kube.Secrets, account.Key.Cluster, account.Namespace) {
		if tokenOwner(secret.Object) == account.Name && secret.DeletionTimestamp == nil && (oldest == nil || secret.CreatedBefore(oldest)) {
			oldest = secret.Object
		}
	}
	if oldest == nil {
		return "", waitingFor{reason: "TokenMissing", message: fmt.Sprintf("ServiceAccount %q has no token Secret yet", account.Name)}
	}
	return oldest.Name, nil
}

// ownToken has kcp fill a Secret of a fixed name, so that a replaced token
// reaches running pods through their volume, with no change to their spec.
func (c *Controller) ownToken(ctx context.Context, account upstream.Source) (string, error) {
	key := account.Key.Sibling(kube.Secrets, tokenName(account.Name))
	if c.config.Upstream.State(upstream.Source{Object: &kube.Object{}, Key: key, Shard: account.Shard}) == upstream.Blind {
		return "", c.claimNotAccepted(key, kube.Secrets, "pods can get no token")
	}
	if secret, found := account.Shard.Get(key); found {
		if tokenOwner(secret.Object) != account.Name {
			return "", waitingFor{reason: "NameInUse", poll: retry.MaxDelay,
				message: fmt.Sprintf("Secret %q is needed for the token of ServiceAccount %q: give yours another name", key.Name, account.Name)}
		}
		return key.Name, nil
	}
	_, err, _ := c.tokens.Do(key.String(), func() (any, error) {
		return account.Shard.Create(ctx, key, kube.Map{
			"apiVersion": "v1", "kind": "Secret", "type": corev1.SecretTypeServiceAccountToken,
			"metadata": metav1.ObjectMeta{Name: key.Name, Annotations: map[string]string{corev1.ServiceAccountNameKey: account.Name}},
		})
	})
	switch class := retry.Classify(err); class {
	case retry.OK, retry.Conflict:
		return key.Name, nil
	case retry.Rejected:
		return "", fmt.Errorf("create the token Secret of ServiceAccount %q: %w", account.Name, err)
	}
	return "", fromKCP(err)
}

func tokenName(account string) string {
	const suffix, maxStem = "-token-kcp", 200
	if len(account) > maxStem {
		account = fmt.Sprintf("%s-%.8x", strings.TrimRight(account[:maxStem], ".-"), sha256.Sum256([]byte(account)))
	}
	return account + suffix
}
