# One runner on each node that has the label gpu-runner=true. It takes all of the node's GPUs, so
# keep other GPU pods away, or set node.gpus. Set the image and the URL below, then:
#   kubectl create namespace gpu-runner
#   kubectl -n gpu-runner create secret generic gpu-runner --from-file=token
#   kubectl -n gpu-runner apply -f docker/daemonset.yaml
# A node registers when it first gets the label, so a token that expires serves no later node.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpu-runner
data:
  config.toml: |
    # See docs/configuration.md.
    [node]
    drain_timeout = "58m"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpu-runner
spec:
  selector:
    matchLabels: {app: gpu-runner}
  template:
    metadata:
      labels: {app: gpu-runner}
    spec:
      nodeSelector: {gpu-runner: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      # The drivers name the processes on a GPU by the host's ids.
      hostPID: true
      # Jobs end with the pod, so it drains first: node.drain_timeout, and time to cancel the rest.
      terminationGracePeriodSeconds: 3600
      containers:
        - name: runner
          image: registry.example.com/gpu-runner:0.1.0
          securityContext: {privileged: true}
          env:
            - {name: GPU_RUNNER_URL, value: "https://github.com/my-org"}
            - {name: GPU_RUNNER_TOKEN_FILE, value: /run/secrets/gpu-runner/token}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - name: GPU_RUNNER_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          readinessProbe:
            exec:
              command: [gpu-runner, status]
          volumeMounts:
            - {name: state, mountPath: /var/lib/gpu-runner}
            - {name: settings, mountPath: /etc/gpu-runner, readOnly: true}
            - {name: token, mountPath: /run/secrets/gpu-runner, readOnly: true}
      volumes:
        - name: state
          hostPath: {path: /var/lib/gpu-runner, type: DirectoryOrCreate}
        - name: settings
          configMap: {name: gpu-runner}
        - name: token
          secret: {secretName: gpu-runner, defaultMode: 0400}
