# Prefect's worker. It starts a Job for each run, and needs no AWS access of its own.
apiVersion: apps/v1
kind: Deployment
metadata: {name: shiftbook-worker, namespace: shiftbook-system}
spec:
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: shiftbook-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shiftbook-worker}
    spec:
      serviceAccountName: shiftbook-worker
      priorityClassName: shiftbook
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app.kubernetes.io/name: shiftbook-worker}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: shiftbook
          # A pool that it made itself would lack the Job template.
          args: [prefect, worker, start, --pool=shiftbook, --type=kubernetes, --no-create-pool-if-not-found]
          envFrom:
            - configMapRef: {name: prefect}
            - secretRef: {name: prefect}
          env:
            # Without the SECRET ones, it would copy the credential into each Job in clear.
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_OBSERVER_NAMESPACES, value: shiftbook-system}
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_AUTH_STRING_SECRET_NAME, value: prefect}
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_AUTH_STRING_SECRET_KEY, value: PREFECT_API_AUTH_STRING}
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_KEY_SECRET_NAME, value: prefect}
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_KEY_SECRET_KEY, value: PREFECT_API_KEY}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /home/shiftbook}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: shiftbook-worker, namespace: shiftbook-system}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: shiftbook-worker}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: shiftbook-worker, namespace: shiftbook-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: shiftbook-worker, namespace: shiftbook-system}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete, get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: shiftbook-worker, namespace: shiftbook-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shiftbook-worker}
subjects:
  - {kind: ServiceAccount, name: shiftbook-worker, namespace: shiftbook-system}
---
# The Jobs run as this one, which needs the IAM role for the flows that you use.
apiVersion: v1
kind: ServiceAccount
metadata: {name: shiftbook-runs, namespace: shiftbook-system}
automountServiceAccountToken: false
