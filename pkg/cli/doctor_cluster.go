package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/syncer/syncer/deploy"
	"github.com/syncer/syncer/internal/diagnose"
	"github.com/syncer/syncer/pkg/apis/workload"
)

var (
	podResource        = corev1.SchemeGroupVersion.WithResource("pods")
	deploymentResource = appsv1.SchemeGroupVersion.WithResource("deployments")
	apiServiceResource = schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
)

// connectCluster takes none of kcp's connection flags but the file and the timeout, so kcp's credentials never go to the cluster.
func (o *doctorOptions) connectCluster(c *connection, console console) error {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	o.clusterKubeconfig = cmp.Or(o.clusterKubeconfig, c.rules.ExplicitPath)
	rules.ExplicitPath = o.clusterKubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: o.clusterContext, Timeout: c.overrides.Timeout}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err):
		return fmt.Errorf("%s names no cluster to use; choose a context that has one with --cluster-context", cmp.Or(o.clusterKubeconfig, "your kubeconfig"))
	case err != nil:
		return fmt.Errorf("the cluster's kubeconfig: %w", err)
	}
	if strings.Contains(config.Host, "/clusters/") && !strings.Contains(config.Host, "/k8s/clusters/") { // The second is a Rancher proxy's.
		return fmt.Errorf("the cluster's kubeconfig points at the kcp workspace %s; choose the physical cluster with --cluster-context", config.Host)
	}
	config.QPS, config.Burst = 100, 200
	o.cluster, err = newWorkspace(config, console)
	return err
}

func (o *doctorOptions) clusterFlags() (flags []string) {
	if o.clusterKubeconfig != "" {
		flags = append(flags, "--kubeconfig="+o.clusterKubeconfig)
	}
	if o.clusterContext != "" {
		flags = append(flags, "--context="+o.clusterContext)
	}
	return flags
}

func (o *doctorOptions) readCluster(ctx context.Context, location *workspace, l *diagnose.Location) {
	cluster := o.cluster
	l.Cluster = &diagnose.Cluster{Version: diagnose.Read(cluster.version(ctx))}
	if l.Cluster.Version.Err != nil {
		return
	}
	l.Cluster.Syncers = diagnose.Read(cluster.findSyncers(ctx))
	l.Cluster.APIServices = cluster.objects(ctx, apiServiceResource, "", "")
	l.Cluster.Namespaces = cluster.objects(ctx, namespaceResource, "", workload.LabelTarget)
	served := cluster.catalogue(ctx)
	l.Cluster.Served = served.names()
	for _, target := range l.Checked() {
		if syncer := l.SyncerOf(target); syncer != nil {
			cluster.readSyncer(ctx, syncer, l.Synced(target), served)
			// Tokens are read only to explain a silence.
			syncer.StaleToken = !diagnose.IsAlive(target.SyncTarget, time.Now()) && location.holdsStaleToken(ctx, cluster, syncer, target.SyncTarget)
		}
	}
}

func (w *workspace) findSyncers(ctx context.Context) (syncers []*diagnose.Syncer, err error) {
	var errs []error
	err = w.each(ctx, deploymentResource, "", metav1.ListOptions{LabelSelector: "!" + workload.LabelTarget}, func(object *unstructured.Unstructured) {
		deployment, err := decode[appsv1.Deployment](object, nil)
		if err != nil {
			errs = append(errs, err)
		} else if syncer := diagnose.NewSyncer(deployment); syncer != nil && deployment.DeletionTimestamp == nil {
			syncers = append(syncers, syncer)
		}
	})
	return syncers, errors.Join(append(errs, err)...)
}

func (w *workspace) readSyncer(ctx context.Context, s *diagnose.Syncer, synced []string, served catalogue) {
	namespace := s.Deployment.Namespace
	for _, typed := range s.Resources() {
		s.Given = slices.Concat(s.Given, served.matching(typed), []string{typed})
	}
	s.Pods = w.objects(ctx, podResource, namespace, metav1.FormatLabelSelector(s.Deployment.Spec.Selector))
	s.Lease = diagnose.Read(clientFor[coordinationv1.Lease](w, leaseResource, namespace).find(ctx, s.Identity().LeaseName()))
	m, err := parseManifest(deploy.Syncer)
	if err != nil {
		s.Access.Err = err
		return
	}
	rules := map[string][]rbacv1.PolicyRule{"": slices.Concat(syncedRules(synced), m.clusterRole.Rules), namespace: m.role.Rules}
	s.Access = diagnose.Read(w.reviewAccount(ctx, namespace, cmp.Or(s.Deployment.Spec.Template.Spec.ServiceAccountName, "default"), rules, nil))
}

// holdsStaleToken reports whether both tokens could be read, and differ.
func (w *workspace) holdsStaleToken(ctx context.Context, cluster *workspace, s *diagnose.Syncer, target *workload.SyncTarget) bool {
	settings, _ := w.settingsOf(target) // Damaged settings have a finding of their own.
	issued, err := clientFor[corev1.Secret](w, secretResource, settings.KCPNamespace).get(ctx, tokenSecretName(target.Identity()))
	if err != nil || settings.OwnKubeconfig {
		return false
	}
	for _, volume := range s.Deployment.Spec.Template.Spec.Volumes {
		if volume.Secret == nil {
			continue
		}
		mounted, err := clientFor[corev1.Secret](cluster, secretResource, s.Deployment.Namespace).get(ctx, volume.Secret.SecretName)
		if err != nil {
			continue
		}
		if config, err := clientcmd.Load(mounted.Data["kubeconfig"]); err == nil && len(config.AuthInfos) > 0 {
			return !slices.ContainsFunc(slices.Collect(maps.Values(config.AuthInfos)), func(user *clientcmdapi.AuthInfo) bool {
				return user.Token == string(issued.Data[corev1.ServiceAccountTokenKey])
			})
		}
	}
	return false
}
