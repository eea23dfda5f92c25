package cli

import (
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
)

const (
	// bindRole is the ClusterRole that operators grant to those who may bind a location.
	bindRole = "workload-bind"
	// locationLease elects the syncer that publishes a location's APIs and places its namespaces.
	locationLease = "workload-location"
)

func rule(group, resource, verbs string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: strings.Fields(verbs), ResourceNames: names}
}

// syncerRules returns what a syncer may do in its location workspace.
func (f flavour) syncerRules(target string) []rbacv1.PolicyRule {
	group := workload.SyncTargets.Group
	imports := rule(importResource.Group, importResource.Resource, "get list watch create update delete")
	if f.legacy {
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
		rule(apisGroup, "apiresourceschemas", "get list watch create"),
		rule(apisGroup, "apiexports", "get list watch update", exportName),
		rule(apisGroup, "apiexportendpointslices", "get list watch", exportName),
		rule(apisGroup, "apiexports/content", "get list watch create update patch delete", exportName),
	}
}

// leaseRules returns what a syncer may do in the namespace "default" of its location, on current kcp.
func leaseRules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		rule("coordination.k8s.io", "leases", "get update", locationLease),
		rule("coordination.k8s.io", "leases", "create"), // RBAC cannot limit a create by name.
	}
}

// ownedBy names an object after the target, and has kcp delete it with the target.
func ownedBy(id workload.Identity, namespace string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: id.SyncerID(), Namespace: namespace, OwnerReferences: []metav1.OwnerReference{
		{APIVersion: workload.SyncTargets.GroupVersion().String(), Kind: "SyncTarget", Name: id.Name, UID: id.UID},
	}}
}

// grantAccess creates the syncer's account and rights in kcp, and the role for binding.
func (w *workspace) grantAccess(ctx context.Context, id workload.Identity, s settings) error {
	if err := w.ensureAccount(ctx, id, s.KCPNamespace); err != nil {
		return err
	}
	rules := w.syncerRules(id.Name)
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: id.SyncerID(), Namespace: s.KCPNamespace}}
	if s.KCPUser != "" {
		// A workspace's own ServiceAccounts may enter it; anyone else needs this rule.
		rules = append(rules, rbacv1.PolicyRule{NonResourceURLs: []string{"/"}, Verbs: []string{"access"}})
		subjects = append(subjects, rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: s.KCPUser})
	} else if s.OwnKubeconfig {
		w.warnf("without --kcp-user, you must yourself give that kubeconfig's user access to this workspace and the roles named %s", id.SyncerID())
	}
	roles := clientFor[rbacv1.ClusterRole](w, clusterRoleResource, "")
	roleType := typeMeta(clusterRoleResource, "ClusterRole")
	if err := roles.apply(ctx, &rbacv1.ClusterRole{TypeMeta: roleType, ObjectMeta: ownedBy(id, ""), Rules: rules}); err != nil {
		return err
	}
	return errors.Join(
		clientFor[rbacv1.ClusterRoleBinding](w, clusterRoleBindingResource, "").apply(ctx, &rbacv1.ClusterRoleBinding{
			TypeMeta: typeMeta(clusterRoleBindingResource, "ClusterRoleBinding"), ObjectMeta: ownedBy(id, ""), Subjects: subjects,
			RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: id.SyncerID()},
		}),
		w.grantLease(ctx, id, subjects),
		roles.apply(ctx, &rbacv1.ClusterRole{
			TypeMeta: roleType, ObjectMeta: metav1.ObjectMeta{Name: bindRole},
			Rules: []rbacv1.PolicyRule{rule(apisGroup, "apiexports", "bind", exportName)},
		}),
	)
}

func (w *workspace) ensureAccount(ctx context.Context, id workload.Identity, namespace string) error {
	// The lease lives in "default", which a new workspace may not have yet.
	for _, name := range sortedSet([]string{metav1.NamespaceDefault, namespace}) {
		object := &corev1.Namespace{TypeMeta: typeMeta(namespaceResource, "Namespace"), ObjectMeta: metav1.ObjectMeta{Name: name}}
		if _, err := clientFor[corev1.Namespace](w, namespaceResource, "").create(ctx, object); ignoreAlreadyExists(err) != nil {
			return err
		}
	}
	return clientFor[corev1.ServiceAccount](w, serviceAccountResource, namespace).apply(ctx, &corev1.ServiceAccount{
		TypeMeta: typeMeta(serviceAccountResource, "ServiceAccount"), ObjectMeta: ownedBy(id, namespace),
	})
}

func (w *workspace) grantLease(ctx context.Context, id workload.Identity, subjects []rbacv1.Subject) error {
	if w.legacy {
		return nil
	}
	meta := ownedBy(id, metav1.NamespaceDefault)
	err := clientFor[rbacv1.Role](w, roleResource, meta.Namespace).apply(ctx, &rbacv1.Role{
		TypeMeta: typeMeta(roleResource, "Role"), ObjectMeta: meta, Rules: leaseRules(),
	})
	if err != nil {
		return err
	}
	return clientFor[rbacv1.RoleBinding](w, roleBindingResource, meta.Namespace).apply(ctx, &rbacv1.RoleBinding{
		TypeMeta: typeMeta(roleBindingResource, "RoleBinding"), ObjectMeta: meta, Subjects: subjects,
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
	})
}

// revokeAccess removes what grantAccess made for one target. kcp's garbage
// collector would too, but some time later.
func (w *workspace) revokeAccess(ctx context.Context, id workload.Identity, s settings) error {
	type object = metav1.PartialObjectMetadata
	name := id.SyncerID()
	return errors.Join(
		clientFor[object](w, clusterRoleBindingResource, "").remove(ctx, name, ""),
		clientFor[object](w, clusterRoleResource, "").remove(ctx, name, ""),
		clientFor[object](w, roleBindingResource, metav1.NamespaceDefault).remove(ctx, name, ""),
		clientFor[object](w, roleResource, metav1.NamespaceDefault).remove(ctx, name, ""),
		clientFor[object](w, secretResource, s.KCPNamespace).remove(ctx, tokenSecretName(id), ""),
		clientFor[object](w, serviceAccountResource, s.KCPNamespace).remove(ctx, name, ""),
	)
}
