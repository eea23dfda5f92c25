package main

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

const storageClass = "standard"

// offerStorage gives the simulated cluster a default StorageClass, and every claim of it a volume that holds nothing.
func (d *demo) offerStorage(ctx context.Context, client kubernetes.Interface) error {
	_, err := client.StorageV1().StorageClasses().Create(ctx, &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: storageClass, Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}},
		Provisioner: "demo.workload.kcp.io/simulated", AllowVolumeExpansion: new(true),
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	d.undo = append(d.undo, stop)
	go wait.UntilWithContext(running, func(ctx context.Context) { provision(ctx, client) }, time.Second)
	return nil
}

// provision leaves whatever fails to its next turn.
func provision(ctx context.Context, client kubernetes.Interface) {
	claims, err := client.CoreV1().PersistentVolumeClaims("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	for _, claim := range claims.Items {
		if class := claim.Spec.StorageClassName; claim.Spec.VolumeName != "" || class == nil || *class != storageClass {
			continue
		}
		_, _ = client.CoreV1().PersistentVolumes().Create(ctx, &corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + string(claim.UID)},
			Spec: corev1.PersistentVolumeSpec{
				StorageClassName: storageClass, Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, VolumeMode: claim.Spec.VolumeMode,
				ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
				PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/simulated"}},
			},
		}, metav1.CreateOptions{})
	}
}
