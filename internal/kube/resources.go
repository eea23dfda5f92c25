package kube

import "k8s.io/apimachinery/pkg/runtime/schema"

// The resources that the syncer knows by name.
var (
	Namespaces      = schema.GroupResource{Resource: "namespaces"}
	ConfigMaps      = schema.GroupResource{Resource: "configmaps"}
	Secrets         = schema.GroupResource{Resource: "secrets"}
	ServiceAccounts = schema.GroupResource{Resource: "serviceaccounts"}
	Services        = schema.GroupResource{Resource: "services"}
	Pods            = schema.GroupResource{Resource: "pods"}
	Claims          = schema.GroupResource{Resource: "persistentvolumeclaims"}
	Deployments     = schema.GroupResource{Group: "apps", Resource: "deployments"}
	ReplicaSets     = schema.GroupResource{Group: "apps", Resource: "replicasets"}
	StatefulSets    = schema.GroupResource{Group: "apps", Resource: "statefulsets"}
	DaemonSets      = schema.GroupResource{Group: "apps", Resource: "daemonsets"}
	Jobs            = schema.GroupResource{Group: "batch", Resource: "jobs"}
	CronJobs        = schema.GroupResource{Group: "batch", Resource: "cronjobs"}
	Ingresses       = schema.GroupResource{Group: "networking.k8s.io", Resource: "ingresses"}
	Autoscalers     = schema.GroupResource{Group: "autoscaling", Resource: "horizontalpodautoscalers"}
	CoreEvents      = schema.GroupResource{Resource: "events"}
	Quotas          = schema.GroupResource{Resource: "resourcequotas"}
	NetworkPolicies = schema.GroupResource{Group: "networking.k8s.io", Resource: "networkpolicies"}
	CSIDrivers      = schema.GroupResource{Group: "storage.k8s.io", Resource: "csidrivers"}
	APIBindings     = schema.GroupResource{Group: "apis.kcp.io", Resource: "apibindings"}
)
