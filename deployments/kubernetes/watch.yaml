# One is on duty, and the others stand by. Its ServiceAccount needs the IAM role for `incident`.
apiVersion: apps/v1
kind: Deployment
metadata: {name: shiftbook-watch, namespace: shiftbook-system}
spec:
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: shiftbook-watch}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shiftbook-watch}
    spec:
      serviceAccountName: shiftbook-watch
      priorityClassName: shiftbook
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app.kubernetes.io/name: shiftbook-watch}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: watch
          image: shiftbook
          args: [shiftbook, watch]
          envFrom:
            - configMapRef: {name: prefect}
            - secretRef: {name: prefect}
          env:
            - {name: SHIFTBOOK_CONFIG, value: /etc/shiftbook/shiftbook.toml}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /home/shiftbook}
            - {name: scratch, mountPath: /tmp}
            - {name: settings, mountPath: /etc/shiftbook}
      volumes:
        - {name: scratch, emptyDir: {}}
        # 365 is r-xr-xr-x, so that a step's program beside the settings can run.
        - {name: settings, configMap: {name: shiftbook-settings, defaultMode: 365}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: shiftbook-watch, namespace: shiftbook-system}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: shiftbook-watch}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: shiftbook-watch, namespace: shiftbook-system}
automountServiceAccountToken: false  # it logs in with an EKS token
