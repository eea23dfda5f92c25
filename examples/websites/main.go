// Command websites is an operator of the physical cluster, which knows nothing
// of kcp. It runs a Deployment for each Website, and reports how many pods are ready.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	appsv1 "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1 "k8s.io/client-go/applyconfigurations/core/v1"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/dynamic"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	"k8s.io/client-go/tools/clientcmd"
)

// interval keeps the sample short. A real operator would watch.
const interval = 2 * time.Second

type website struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Image    string `json:"image"`
		Replicas int32  `json:"replicas"`
	} `json:"spec"`
}

type operator struct {
	websites dynamic.NamespaceableResourceInterface
	apps     appsclient.DeploymentsGetter
}

func main() {
	group := flag.String("group", "samples.example.com", "API group of the Website kind")
	flag.Parse()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if err != nil {
		log.Fatal(err)
	}
	o := operator{
		websites: dynamic.NewForConfigOrDie(config).Resource(schema.GroupVersionResource{Group: *group, Version: "v1", Resource: "websites"}),
		apps:     appsclient.NewForConfigOrDie(config),
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := o.reconcileAll(ctx); err != nil {
			log.Print(err)
		}
	}, interval)
}

func (o operator) reconcileAll(ctx context.Context) error {
	list, err := o.websites.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var errs []error
	for _, item := range list.Items {
		var site website
		if err = runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &site); err == nil {
			err = o.reconcile(ctx, site)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (o operator) reconcile(ctx context.Context, site website) error {
	deployment, err := o.apps.Deployments(site.Namespace).Apply(ctx, deploymentFor(site), metav1.ApplyOptions{FieldManager: "websites", Force: true})
	if err != nil {
		return err
	}
	status := fmt.Appendf(nil, `{"status":{"observedGeneration":%d,"readyReplicas":%d}}`, site.Generation, deployment.Status.ReadyReplicas)
	_, err = o.websites.Namespace(site.Namespace).Patch(ctx, site.Name, types.MergePatchType, status, metav1.PatchOptions{}, "status")
	return err
}

func deploymentFor(site website) *appsv1.DeploymentApplyConfiguration {
	labels := map[string]string{"website": site.Name}
	// The syncer does not translate these pods, so it is up to the operator to withhold the cluster's token.
	pod := corev1.PodSpec().WithAutomountServiceAccountToken(false).WithContainers(corev1.Container().WithName("web").WithImage(site.Spec.Image))
	return appsv1.Deployment("website-"+site.Name, site.Namespace).
		WithLabels(site.Labels).
		WithOwnerReferences(applymeta.OwnerReference().
			WithAPIVersion(site.APIVersion).WithKind(site.Kind).WithName(site.Name).WithUID(site.UID).WithController(true)).
		WithSpec(appsv1.DeploymentSpec().
			WithReplicas(site.Spec.Replicas).
			WithSelector(applymeta.LabelSelector().WithMatchLabels(labels)).
			WithTemplate(corev1.PodTemplateSpec().WithLabels(labels).WithSpec(pod)))
}
