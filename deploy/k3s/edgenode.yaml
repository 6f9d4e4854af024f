# One edgenode on each device that has the label edgenode/member=true. docs/deploy.md has the steps.
apiVersion: v1
kind: Namespace
metadata:
  name: edgenode
  labels:
    # For the host's network and a folder on the host.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: edgenode
  namespace: edgenode
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: edgenode
  # One at a time, with a pause in which to catch up, so that an upgrade keeps the quorum.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 1
  minReadySeconds: 15
  template:
    metadata:
      labels:
        app.kubernetes.io/name: edgenode
    spec:
      nodeSelector:
        edgenode/member: "true"
      # A node then has its device's address: clients outside Kubernetes reach it, and mDNS works.
      hostNetwork: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # The kubelet makes the folder as root.
        - name: own-folder
          image: edgenode
          imagePullPolicy: Never
          command: [chown, "10001:10001", /data]
          workingDir: /
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: data, mountPath: /data}
      containers:
        - name: node
          image: edgenode
          # The name is not ours on any registry. Change both if you push the image to your own.
          imagePullPolicy: Never
          env:
            - name: DEVICE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: EDGENODE_LOG_FORMAT
              value: json
          ports:
            - {name: grpc, containerPort: 7410}
          startupProbe:
            exec: &alive
              command: [python, -m, edgenode.doctor.alive]
            timeoutSeconds: 15
            failureThreshold: 60
          livenessProbe:
            exec: *alive
            periodSeconds: 30
            timeoutSeconds: 15
            failureThreshold: 4
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            # The container sees its own device's invitation and no other.
            - {name: invitations, mountPath: /invitation/token, subPathExpr: $(DEVICE), readOnly: true}
      volumes:
        # A node's key and ledger stay on its device.
        - name: data
          hostPath: {path: /var/lib/edgenode-k3s, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
        - name: invitations
          secret: {secretName: invitations}
