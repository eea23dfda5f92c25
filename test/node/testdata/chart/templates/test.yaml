apiVersion: v1
kind: Pod
metadata:
  name: tested
  annotations: {helm.sh/hook: test}
spec:
  restartPolicy: Never
  containers:
  - {name: test, image: {{ quote .Values.image }}, command: [busybox, echo, the test ran]}
