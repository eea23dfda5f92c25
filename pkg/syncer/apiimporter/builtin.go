package apiimporter

import (
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/syncer/syncer/pkg/apischema"
)

// serverDefaults holds, as JSON by type and field, the values that
// kube-apiserver fills in and that clients rely on, but OpenAPI leaves out.
//
// A default is copied down as if the tenant had written it, and a schema cannot
// make it depend on another field. So a Job's parallelism and a container's imagePullPolicy, which do, are missing.
var serverDefaults = map[string]map[string]string{
	// `kubectl debug` crashes on a pod without it.
	"core.v1.Pod": {"spec.securityContext": `{}`},
	"core.v1.PodSpec": {
		"restartPolicy": `"Always"`, "dnsPolicy": `"ClusterFirst"`, "schedulerName": `"default-scheduler"`, "terminationGracePeriodSeconds": `30`,
	},
	"core.v1.EndpointPort":                     {"protocol": `"TCP"`},
	"discovery.v1.EndpointPort":                {"protocol": `"TCP"`, "name": `""`},
	"networking.v1.NetworkPolicyPort":          {"protocol": `"TCP"`},
	"core.v1.ReplicationControllerSpec":        {"replicas": `1`},
	"batch.v1.JobSpec":                         {"backoffLimit": `6`, "suspend": `false`},
	"apps.v1.RollingUpdateStatefulSetStrategy": {"partition": `0`},
	"core.v1.ContainerPort":                    {"protocol": `"TCP"`},
	"core.v1.ServicePort":                      {"protocol": `"TCP"`},
	"core.v1.ServiceSpec":                      {"type": `"ClusterIP"`, "sessionAffinity": `"None"`},
	"core.v1.PersistentVolumeClaimSpec":        {"volumeMode": `"Filesystem"`},
	"apps.v1.DeploymentSpec": {
		"replicas": `1`, "revisionHistoryLimit": `10`, "progressDeadlineSeconds": `600`,
		// Only as a whole: the rollingUpdate block is invalid beside Recreate,
		// and Helm crashes on a type of RollingUpdate without the block.
		"strategy": `{"rollingUpdate":{"maxSurge":"25%","maxUnavailable":"25%"},"type":"RollingUpdate"}`,
	},
	"apps.v1.RollingUpdateDeployment": {"maxSurge": `"25%"`, "maxUnavailable": `"25%"`},
	"apps.v1.ReplicaSetSpec":          {"replicas": `1`},
	"apps.v1.StatefulSetSpec": {
		"replicas": `1`, "revisionHistoryLimit": `10`, "podManagementPolicy": `"OrderedReady"`,
		"updateStrategy": `{"rollingUpdate":{"partition":0},"type":"RollingUpdate"}`,
	},
	"apps.v1.StatefulSetUpdateStrategy": {"type": `"RollingUpdate"`},
	"apps.v1.DaemonSetSpec":             {"revisionHistoryLimit": `10`, "updateStrategy": `{}`},
	// Unlike the other kinds, a DaemonSet may have this block whatever its type.
	"apps.v1.DaemonSetUpdateStrategy": {"type": `"RollingUpdate"`, "rollingUpdate": `{}`},
	"apps.v1.RollingUpdateDaemonSet":  {"maxSurge": `0`, "maxUnavailable": `1`},
	"batch.v1.CronJobSpec": {
		"concurrencyPolicy": `"Allow"`, "suspend": `false`, "successfulJobsHistoryLimit": `3`, "failedJobsHistoryLimit": `1`,
	},
	"autoscaling.v1.HorizontalPodAutoscalerSpec": {"minReplicas": `1`},
	"autoscaling.v2.HorizontalPodAutoscalerSpec": {"minReplicas": `1`},
}

// startUnobserved gives a status, and one to a kind that has none, the field by which kstatus waits for a cluster.
func startUnobserved(root *apischema.Schema) {
	status := root.Properties["status"]
	if status.Properties == nil {
		status = apischema.Schema{Type: "object", Properties: map[string]apischema.Schema{}}
	}
	status.Default = &apiextensionsv1.JSON{Raw: []byte(`{}`)}
	status.Properties["observedGeneration"] = apischema.Schema{
		Description: "The generation that has reached the cluster.", Type: "integer", Format: "int64", Default: &apiextensionsv1.JSON{Raw: []byte(`0`)},
	}
	root.Properties["status"] = status
}

func addDefaults(definitionName string, node *apischema.Schema) {
	for field, value := range serverDefaults[strings.TrimPrefix(definitionName, "io.k8s.api.")] {
		setDefault(node, strings.Split(field, "."), value)
	}
}

func setDefault(node *apischema.Schema, path []string, value string) {
	property, found := node.Properties[path[0]]
	if !found {
		return
	}
	if len(path) > 1 {
		setDefault(&property, path[1:], value)
	} else {
		property.Default = &apiextensionsv1.JSON{Raw: []byte(value)}
	}
	node.Properties[path[0]] = property
}

// relaxRequired keeps required fields only directly under spec, and as list
// keys. Deeper down OpenAPI requires fields that Kubernetes lets one leave out,
// and a status must be writable when it holds nothing but a condition.
func relaxRequired(root *apischema.Schema) {
	declared := map[string][]string{}
	apischema.Walk(root, func(path apischema.Path, node *apischema.Schema) {
		declared[path.String()], node.Required = node.Required, nil
		if path.String() == ".spec" {
			// Kubernetes never enforced a StatefulSet's serviceName, which it listed until 1.33.
			node.Required = slices.DeleteFunc(declared[".spec"], func(name string) bool { return name == "serviceName" })
		}
	})
	apischema.Walk(root, func(path apischema.Path, node *apischema.Schema) {
		for _, key := range node.XListMapKeys {
			ensureKey(apischema.ItemsOf(node), key, declared[path.Child(apischema.Items).String()])
		}
	})
}

// ensureKey makes a list key required or gives it a default, as kcp demands.
func ensureKey(items *apischema.Schema, key string, declared []string) {
	property := items.Properties[key]
	switch {
	case property.Default != nil:
	case property.Type == "string" && !slices.Contains(declared, key):
		property.Default = &apiextensionsv1.JSON{Raw: []byte(`""`)}
		items.Properties[key] = property
	default:
		items.Required = append(items.Required, key)
	}
}

// allowConditions lets a status hold the syncer's conditions, also for kinds such as Ingress that have none.
func allowConditions(root *apischema.Schema) {
	status := root.Properties["status"]
	if status.Properties == nil {
		return
	}
	conditions, found := status.Properties["conditions"]
	if !found {
		conditions = apischema.Schema{
			Description: "Conditions says why the object is not synced or not healthy. The syncer writes it.",
			Type:        "array",
			Items: &apiextensionsv1.JSONSchemaPropsOrArray{
				Schema: &apischema.Schema{Type: "object", Properties: map[string]apischema.Schema{}},
			},
		}
		status.Properties["conditions"] = conditions
	}
	items := apischema.ItemsOf(&conditions)
	if items == nil || items.Properties == nil {
		return
	}
	if _, found := items.Properties["observedGeneration"]; !found {
		items.Properties["observedGeneration"] = apischema.Schema{Type: "integer", Format: "int64"}
	}
	formats := map[string]string{"type": "", "status": "", "reason": "", "message": "", "lastTransitionTime": "date-time"}
	for name, format := range formats {
		if _, found := items.Properties[name]; !found {
			items.Properties[name] = apischema.Schema{Type: "string", Format: format}
		}
	}
}

// allowNulls accepts a null for an optional field, as Kubernetes does. kcp
// would refuse one in a server-side apply, and Helm charts are full of them.
func allowNulls(root *apischema.Schema) {
	apischema.Walk(root, func(path apischema.Path, node *apischema.Schema) {
		if len(path) == 0 {
			return
		}
		for name, property := range node.Properties {
			// A null must give way to the default, where there is one.
			property.Nullable = property.Default == nil && !slices.Contains(node.Required, name)
			node.Properties[name] = property
		}
	})
}
