package doctor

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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/syncer/syncer/internal/cli/access"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/manifests"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/syncsettings"
	"github.com/syncer/syncer/internal/diagnose"
	"github.com/syncer/syncer/pkg/apis/workload"
)

var (
	podResource        = corev1.SchemeGroupVersion.WithResource("pods")
	deploymentResource = appsv1.SchemeGroupVersion.WithResource("deployments")
	apiServiceResource = schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
)

// connectCluster takes none of kcp's connection flags but the file and the timeout, so kcp's credentials never go to the cluster.
func (o *doctorOptions) connectCluster(c *kcp.Connection) error {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	o.clusterKubeconfig = cmp.Or(o.clusterKubeconfig, c.Kubeconfig())
	rules.ExplicitPath = o.clusterKubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: o.clusterContext, Timeout: c.RequestTimeout()}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err):
		return fmt.Errorf("%s names no cluster to use; choose a context that has one with --cluster-context",
			cmp.Or(o.clusterKubeconfig, "your kubeconfig"))
	case err != nil:
		return fmt.Errorf("the cluster's kubeconfig: %w", err)
	}
	if strings.Contains(config.Host, "/clusters/") && !strings.Contains(config.Host, "/k8s/clusters/") { // The second is a Rancher proxy's.
		return fmt.Errorf("the cluster's kubeconfig points at the kcp workspace %s; choose the physical cluster with --cluster-context",
			config.Host)
	}
	o.cluster, err = remote.New(config)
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

func (o *doctorOptions) readCluster(ctx context.Context, location *kcp.Workspace, l *diagnose.Location) {
	cluster := o.cluster
	l.Cluster = &diagnose.Cluster{Version: diagnose.Read(cluster.Version(ctx))}
	if l.Cluster.Version.Err != nil {
		return
	}
	l.Cluster.Syncers = diagnose.Read(findSyncers(ctx, cluster))
	l.Cluster.APIServices = readObjects(ctx, cluster, apiServiceResource, "", "")
	l.Cluster.Namespaces = readObjects(ctx, cluster, kcp.NamespaceResource, "", workload.LabelTarget)
	served := readCatalogue(ctx, cluster)
	l.Cluster.Served = served.names()
	for _, target := range l.Checked() {
		if syncer := l.SyncerOf(target); syncer != nil {
			readSyncer(ctx, cluster, syncer, l.Synced(target), served)
			// Tokens are read only to explain a silence.
			syncer.StaleToken = !diagnose.IsAlive(target.SyncTarget, time.Now()) &&
				holdsStaleToken(ctx, location, cluster, syncer, target.SyncTarget)
		}
	}
}

func findSyncers(ctx context.Context, api *remote.API) (syncers []*diagnose.Syncer, err error) {
	var errs []error
	notCopies := metav1.ListOptions{LabelSelector: "!" + workload.LabelTarget}
	err = api.Each(ctx, deploymentResource, "", notCopies, func(object *unstructured.Unstructured) {
		deployment, err := remote.Decode[appsv1.Deployment](object, nil)
		if err != nil {
			errs = append(errs, err)
		} else if syncer := diagnose.NewSyncer(deployment); syncer != nil && deployment.DeletionTimestamp == nil {
			syncers = append(syncers, syncer)
		}
	})
	return syncers, errors.Join(append(errs, err)...)
}

func readSyncer(ctx context.Context, api *remote.API, s *diagnose.Syncer, synced []string, served catalogue) {
	namespace := s.Deployment.Namespace
	for _, typed := range s.Resources() {
		s.Given = slices.Concat(s.Given, served.matching(typed), []string{typed})
	}
	s.Pods = readObjects(ctx, api, podResource, namespace, metav1.FormatLabelSelector(s.Deployment.Spec.Selector))
	s.Lease = diagnose.Read(remote.ClientFor[coordinationv1.Lease](api, leaseResource, namespace).Find(ctx, s.Identity().LeaseName()))
	rules, err := manifests.Rights(namespace, synced)
	if err != nil {
		s.Access.Err = err
		return
	}
	account := cmp.Or(s.Deployment.Spec.Template.Spec.ServiceAccountName, "default")
	s.Access = diagnose.Read(reviewAccount(ctx, api, namespace, account, rules, nil))
}

// holdsStaleToken reports whether both tokens could be read, and differ.
func holdsStaleToken(ctx context.Context, w *kcp.Workspace, cluster *remote.API, s *diagnose.Syncer, target *workload.SyncTarget) bool {
	recorded, _ := syncsettings.Of(w.Can, target) // Damaged settings have a finding of their own.
	secrets := remote.ClientFor[corev1.Secret](w.API, kcp.SecretResource, recorded.KCPNamespace)
	issued, err := secrets.Get(ctx, access.TokenSecretName(target.Identity()))
	if err != nil || recorded.OwnKubeconfig {
		return false
	}
	for _, volume := range s.Deployment.Spec.Template.Spec.Volumes {
		if volume.Secret == nil {
			continue
		}
		mounted, err := remote.ClientFor[corev1.Secret](cluster, kcp.SecretResource, s.Deployment.Namespace).Get(ctx, volume.Secret.SecretName)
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
