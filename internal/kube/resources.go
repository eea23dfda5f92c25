package kube

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The resources that the syncer knows by name.
var (
	Namespaces         = schema.GroupResource{Resource: "namespaces"}
	ConfigMaps         = schema.GroupResource{Resource: "configmaps"}
	Secrets            = schema.GroupResource{Resource: "secrets"}
	ServiceAccounts    = schema.GroupResource{Resource: "serviceaccounts"}
	Services           = schema.GroupResource{Resource: "services"}
	Pods               = schema.GroupResource{Resource: "pods"}
	Claims             = schema.GroupResource{Resource: "persistentvolumeclaims"}
	Deployments        = schema.GroupResource{Group: "apps", Resource: "deployments"}
	ReplicaSets        = schema.GroupResource{Group: "apps", Resource: "replicasets"}
	StatefulSets       = schema.GroupResource{Group: "apps", Resource: "statefulsets"}
	DaemonSets         = schema.GroupResource{Group: "apps", Resource: "daemonsets"}
	Jobs               = schema.GroupResource{Group: "batch", Resource: "jobs"}
	CronJobs           = schema.GroupResource{Group: "batch", Resource: "cronjobs"}
	Ingresses          = schema.GroupResource{Group: "networking.k8s.io", Resource: "ingresses"}
	Autoscalers        = schema.GroupResource{Group: "autoscaling", Resource: "horizontalpodautoscalers"}
	CoreEvents         = schema.GroupResource{Resource: "events"}
	Quotas             = schema.GroupResource{Resource: "resourcequotas"}
	LimitRanges        = schema.GroupResource{Resource: "limitranges"}
	MutatingWebhooks   = schema.GroupResource{Group: "admissionregistration.k8s.io", Resource: "mutatingwebhookconfigurations"}
	ValidatingWebhooks = schema.GroupResource{Group: "admissionregistration.k8s.io", Resource: "validatingwebhookconfigurations"}
	CRDs               = schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}
	NetworkPolicies    = schema.GroupResource{Group: "networking.k8s.io", Resource: "networkpolicies"}
	CSIDrivers         = schema.GroupResource{Group: "storage.k8s.io", Resource: "csidrivers"}
	Controllers        = schema.GroupResource{Resource: "replicationcontrollers"}
	Revisions          = schema.GroupResource{Group: "apps", Resource: "controllerrevisions"}
	Endpoints          = schema.GroupResource{Resource: "endpoints"}
	EndpointSlices     = schema.GroupResource{Group: "discovery.k8s.io", Resource: "endpointslices"}
	StorageClasses     = schema.GroupResource{Group: "storage.k8s.io", Resource: "storageclasses"}
	IngressClasses     = schema.GroupResource{Group: "networking.k8s.io", Resource: "ingressclasses"}
	DisruptionBudgets  = schema.GroupResource{Group: "policy", Resource: "poddisruptionbudgets"}
	APIBindings        = schema.GroupResource{Group: "apis.kcp.io", Resource: "apibindings"}
)

// StartsUnobserved reports whether a kind's schema on current kcp starts status.observedGeneration at zero.
// kstatus, by which Helm and Flux wait, would otherwise call such an object ready before any cluster has seen it.
func StartsUnobserved(resource schema.GroupResource) bool {
	return slices.Contains([]schema.GroupResource{
		Services, Ingresses, CronJobs, Autoscalers, NetworkPolicies, Controllers, DisruptionBudgets, Endpoints, EndpointSlices, StorageClasses, IngressClasses,
	}, resource)
}

// ServedByKCP reports whether every workspace has the resource already. An
// import of such a kind would clash with kcp's own. kcp v0.11 has LimitRanges as well.
func ServedByKCP(resource schema.GroupResource) bool {
	switch resource.Group {
	case "":
		return slices.Contains([]string{
			"configmaps", "events", "namespaces", "resourcequotas", "secrets", "serviceaccounts",
		}, resource.Resource)
	case "admissionregistration.k8s.io", "apiextensions.k8s.io", "authentication.k8s.io", "authorization.k8s.io",
		"certificates.k8s.io", "coordination.k8s.io", "events.k8s.io", "rbac.authorization.k8s.io":
		return true
	}
	return false
}
