// Command greeter is an ordinary in-cluster operator, which knows nothing of
// kcp. It adds a greeting to each ConfigMap of its namespace that asks for one.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// resync is when a failed update is tried again.
const resync = 10 * time.Second

func main() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	handle := func(object any) {
		if err := greet(ctx, client, object.(*corev1.ConfigMap)); err != nil {
			log.Print(err)
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewFilteredListWatchFromClient(client.RESTClient(), "configmaps", os.Getenv("NAMESPACE"),
			func(options *metav1.ListOptions) { options.LabelSelector = "greet=true" }),
		ObjectType: &corev1.ConfigMap{}, ResyncPeriod: resync,
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: handle, UpdateFunc: func(_, object any) { handle(object) }},
	})
	informer.RunWithContext(ctx)
}

func greet(ctx context.Context, client corev1client.ConfigMapsGetter, configMap *corev1.ConfigMap) error {
	name := configMap.Data["name"]
	greeting := "Hello, " + name + "!"
	if name == "" || configMap.Data["greeting"] == greeting {
		return nil
	}
	configMap = configMap.DeepCopy()
	configMap.Data["greeting"] = greeting
	_, err := client.ConfigMaps(configMap.Namespace).Update(ctx, configMap, metav1.UpdateOptions{})
	return err
}
