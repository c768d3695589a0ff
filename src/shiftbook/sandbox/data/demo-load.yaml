# A fourth workload for the demo. It has enough pods, and would be overloaded without a zone.

# Six pods at 80% of their CPU request become four at 120%. The HPA's average stays at 80%, so it adds none.
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout, namespace: shop}
spec:
  replicas: 6
  selector: &checkout {matchLabels: {app: checkout}}
  template:
    metadata: {labels: {app: checkout}}
    spec:
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector: *checkout
      containers:
        - {name: app, image: shop/checkout, resources: {requests: {cpu: 100m, memory: 128Mi}}}
---
apiVersion: v1
kind: Service
metadata:
  name: checkout
  namespace: shop
  annotations: {sandbox.shiftbook/demand: 480m}
spec: {selector: {app: checkout}, ports: [{port: 80}]}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: checkout, namespace: shop}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: checkout}
  minReplicas: 3
  maxReplicas: 12
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 30}  # Kubernetes' default is five minutes
