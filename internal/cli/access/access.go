// Package access gives a syncer its account, rights and credentials in kcp, and takes them away.
package access

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/internal/cli/capability"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/syncsettings"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/sparetokens"
	"github.com/syncer/syncer/pkg/apis/workload"
)

const (
	// BindRole is the ClusterRole that operators grant to those who may bind a location.
	BindRole = "workload-bind"
	// LocationLease elects the syncer that publishes a location's APIs and places its namespaces.
	LocationLease = "workload-location"
)

func rule(group, resource, verbs string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: strings.Fields(verbs), ResourceNames: names}
}

// SyncerRules returns what a syncer may do in its location workspace.
func SyncerRules(can capability.Set, target string) []rbacv1.PolicyRule {
	group := workload.SyncTargets.Group
	imports := rule(kcp.ImportResource.Group, kcp.ImportResource.Resource, "get list watch create update delete")
	if can.SyncerWorkspaces {
		return []rbacv1.PolicyRule{
			rule(group, "synctargets", "sync get list watch", target),
			rule(group, "synctargets/status", "update patch", target),
			imports,
		}
	}
	return []rbacv1.PolicyRule{
		// Every target, since any syncer may be the one that places namespaces and marks silent targets.
		rule(group, "synctargets", "get list watch"),
		rule(group, "synctargets/status", "patch"),
		imports,
		rule(capability.APIsGroup, "apiresourceschemas", "get list watch create"),
		rule(capability.APIsGroup, "apiexports", "get list watch update", workload.ExportName),
		rule(capability.APIsGroup, "apiexportendpointslices", "get list watch", workload.ExportName),
		rule(capability.APIsGroup, "apiexports/content", "get list watch create update patch delete", workload.ExportName),
	}
}

// LeaseRules returns what a syncer may do in the namespace "default" of its location, on current kcp.
func LeaseRules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		rule("coordination.k8s.io", "leases", "get update", LocationLease),
		rule("coordination.k8s.io", "leases", "create"), // RBAC cannot limit a create by name.
	}
}

// ownedBy names an object after the target, and has kcp delete it with the target.
func ownedBy(id workload.Identity, namespace string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: id.SyncerID(), Namespace: namespace, OwnerReferences: []metav1.OwnerReference{
		{APIVersion: workload.SyncTargets.GroupVersion().String(), Kind: "SyncTarget", Name: id.Name, UID: id.UID},
	}}
}

// Grant creates the syncer's account and rights in kcp, and the role for binding.
func Grant(ctx context.Context, w *kcp.Workspace, id workload.Identity, s syncsettings.Settings, tunnel bool) error {
	if err := ensureAccount(ctx, w, id, s.KCPNamespace); err != nil {
		return err
	}
	rules := SyncerRules(w.Can, id.Name)
	if tunnel {
		rules = append(rules, rule(workload.SyncTargets.Group, "synctargets/tunnel", "get", id.Name))
	}
	if release, err := w.Version(ctx); err != nil && !sparetokens.Refused(err) {
		return fmt.Errorf("reading kcp's version: %w", err)
	} else if sparetokens.Needed(release) {
		rules = append(rules, rule("", "serviceaccounts/token", "create", id.SyncerID()))
	}
	if s.Gateway.URL != "" && !w.Can.PublishesAPIs {
		for _, resource := range []schema.GroupResource{kube.MutatingWebhooks, kube.ValidatingWebhooks} {
			rules = append(rules, rule(resource.Group, resource.Resource, "list watch create patch delete"))
		}
	}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: id.SyncerID(), Namespace: s.KCPNamespace}}
	if s.KCPUser != "" {
		// A workspace's own ServiceAccounts may enter it; anyone else needs this rule.
		rules = append(rules, rbacv1.PolicyRule{NonResourceURLs: []string{"/"}, Verbs: []string{"access"}})
		subjects = append(subjects, rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: s.KCPUser})
	} else if s.OwnKubeconfig {
		w.Warnf("without --kcp-user, you must yourself give that kubeconfig's user access to this workspace and the roles named %s",
			id.SyncerID())
	}
	roles := remote.ClientFor[rbacv1.ClusterRole](w.API, kcp.ClusterRoleResource, "")
	roleType := remote.TypeMeta(kcp.ClusterRoleResource, "ClusterRole")
	if err := roles.Apply(ctx, &rbacv1.ClusterRole{TypeMeta: roleType, ObjectMeta: ownedBy(id, ""), Rules: rules}); err != nil {
		return err
	}
	return errors.Join(
		remote.ClientFor[rbacv1.ClusterRoleBinding](w.API, kcp.ClusterRoleBindingResource, "").Apply(ctx, &rbacv1.ClusterRoleBinding{
			TypeMeta: remote.TypeMeta(kcp.ClusterRoleBindingResource, "ClusterRoleBinding"), ObjectMeta: ownedBy(id, ""), Subjects: subjects,
			RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: id.SyncerID()},
		}),
		grantLease(ctx, w, id, subjects),
		roles.Apply(ctx, &rbacv1.ClusterRole{
			TypeMeta: roleType, ObjectMeta: metav1.ObjectMeta{Name: BindRole},
			Rules: []rbacv1.PolicyRule{rule(capability.APIsGroup, "apiexports", "bind", workload.ExportName)},
		}),
	)
}

// WithGranted returns the settings with the account and the user to whom an earlier Grant gave the syncer's rights.
func WithGranted(ctx context.Context, w *kcp.Workspace, id workload.Identity, s syncsettings.Settings) (syncsettings.Settings, error) {
	binding, err := remote.ClientFor[rbacv1.ClusterRoleBinding](w.API, kcp.ClusterRoleBindingResource, "").Find(ctx, id.SyncerID())
	if err != nil {
		return s, fmt.Errorf("reading ClusterRoleBinding %s: %w", id.SyncerID(), err)
	}
	if binding == nil {
		return s, nil
	}
	for _, subject := range binding.Subjects {
		switch {
		case subject.Kind == rbacv1.ServiceAccountKind && subject.Name == id.SyncerID():
			s.KCPNamespace = subject.Namespace
		case subject.Kind == rbacv1.UserKind:
			s.KCPUser, s.OwnKubeconfig = subject.Name, true
		}
	}
	return s, nil
}

func ensureAccount(ctx context.Context, w *kcp.Workspace, id workload.Identity, namespace string) error {
	// The lease lives in "default", which a new workspace may not have yet.
	for _, name := range sets.List(sets.New(metav1.NamespaceDefault, namespace)) {
		object := &corev1.Namespace{TypeMeta: remote.TypeMeta(kcp.NamespaceResource, "Namespace"), ObjectMeta: metav1.ObjectMeta{Name: name}}
		_, err := remote.ClientFor[corev1.Namespace](w.API, kcp.NamespaceResource, "").Create(ctx, object)
		if remote.IgnoreAlreadyExists(err) != nil {
			return err
		}
	}
	return remote.ClientFor[corev1.ServiceAccount](w.API, kcp.ServiceAccountResource, namespace).Apply(ctx, &corev1.ServiceAccount{
		TypeMeta: remote.TypeMeta(kcp.ServiceAccountResource, "ServiceAccount"), ObjectMeta: ownedBy(id, namespace),
	})
}

func grantLease(ctx context.Context, w *kcp.Workspace, id workload.Identity, subjects []rbacv1.Subject) error {
	if !w.Can.NeedsLocationLease() {
		return nil
	}
	meta := ownedBy(id, metav1.NamespaceDefault)
	err := remote.ClientFor[rbacv1.Role](w.API, kcp.RoleResource, meta.Namespace).Apply(ctx, &rbacv1.Role{
		TypeMeta: remote.TypeMeta(kcp.RoleResource, "Role"), ObjectMeta: meta, Rules: LeaseRules(),
	})
	if err != nil {
		return err
	}
	return remote.ClientFor[rbacv1.RoleBinding](w.API, kcp.RoleBindingResource, meta.Namespace).Apply(ctx, &rbacv1.RoleBinding{
		TypeMeta: remote.TypeMeta(kcp.RoleBindingResource, "RoleBinding"), ObjectMeta: meta, Subjects: subjects,
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
	})
}

// Revoke removes what Grant made for one target. kcp's garbage
// collector would too, but some time later.
func Revoke(ctx context.Context, w *kcp.Workspace, id workload.Identity, s syncsettings.Settings) error {
	type object = metav1.PartialObjectMetadata
	name := id.SyncerID()
	return errors.Join(
		remote.ClientFor[object](w.API, kcp.ClusterRoleBindingResource, "").Remove(ctx, name, ""),
		remote.ClientFor[object](w.API, kcp.ClusterRoleResource, "").Remove(ctx, name, ""),
		remote.ClientFor[object](w.API, kcp.RoleBindingResource, metav1.NamespaceDefault).Remove(ctx, name, ""),
		remote.ClientFor[object](w.API, kcp.RoleResource, metav1.NamespaceDefault).Remove(ctx, name, ""),
		remote.ClientFor[object](w.API, kcp.SecretResource, s.KCPNamespace).Remove(ctx, TokenSecretName(id), ""),
		remote.ClientFor[object](w.API, kcp.ServiceAccountResource, s.KCPNamespace).Remove(ctx, name, ""),
	)
}
