package translate

import (
	"testing"

	"github.com/syncer/syncer/internal/kube"
)

func TestWebhooksSeeAPodAsKubernetesWouldMakeIt(t *testing.T) {
	m := podMirror(t)
	m.Source = object(t, `spec: {template: {metadata: {annotations: {inject: "true"}}, spec: {containers: [{name: app, image: app}]}}}`)
	m.Real = object(t, `{metadata: {name: web-0, generateName: web-, namespace: kcp-abc, labels: {app: web}, annotations: {inject: "true", clusters: secret}},
  spec: {hostname: web-0, dnsPolicy: None, tolerations: [{key: not-ready}], imagePullSecrets: [{name: secret}],
    volumes: [{name: data, persistentVolumeClaim: {claimName: data-web-0}}, {name: secret}, {name: `+accessVolume+`, secret: {secretName: secret}}],
    containers: [{name: app, image: mirror/app, env: [{name: A, value: secret}]}, {name: clusters}]}}`)
	pod, known := m.AsWritten()
	if !known {
		t.Fatal("its template is not known")
	}
	requireEqual(t, parse(t, encode(pod)), `{apiVersion: v1, kind: Pod,
  metadata: {name: web-0, generateName: web-, namespace: shop, labels: {app: web}, annotations: {inject: "true"}, ownerReferences: null},
  spec: {hostname: web-0, serviceAccountName: default, tolerations: [{key: not-ready}],
    volumes: [{name: data, persistentVolumeClaim: {claimName: data-web-0}}, {name: `+accessVolume+`, projected: {sources: [{serviceAccountToken: {path: token}}]}}],
    containers: [{name: app, image: app, volumeMounts: [{name: `+accessVolume+`, mountPath: `+accessPath+`, readOnly: true}]}]}}`)
}

func TestPodOfAnOldReplicaSetIsWrittenFromItsOwnTemplate(t *testing.T) {
	m := replicaSetMirror(t, deploymentOf(t, "old"), deploymentOf(t, "new"), "1")
	m.Key, m.Real = keyOf(kube.Pods), object(t, `{}`)
	pod, _ := m.AsWritten()
	requireEqual(t, child(pod, "spec"), `{serviceAccountName: robot, containers: [{name: app, image: app, args: [old]}]}`)

	clear(m.ReplicaSet.Annotations)
	if pod, known := m.AsWritten(); known {
		t.Errorf("without a record of its template it is %v", pod)
	}
}
