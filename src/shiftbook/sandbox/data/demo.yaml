# Three workloads that meet a shift in three ways.

# Prefers an even spread, so it can grow in the healthy zones. Two of its pods fill a node.
apiVersion: apps/v1
kind: Deployment
metadata: {name: flexible, namespace: shop}
spec:
  replicas: 6
  selector: &flexible {matchLabels: {app: flexible}}
  template:
    metadata: {labels: {app: flexible}}
    spec:
      nodeSelector: {karpenter.sh/nodepool: default}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: *flexible
      containers:
        - {name: app, image: shop/app, resources: {requests: {cpu: 1500m, memory: 1Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: flexible, namespace: shop}
spec: {type: LoadBalancer, selector: {app: flexible}, ports: [{port: 80}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: flexible, namespace: shop}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: flexible}}}
---
# Insists on an even spread, and a cordoned zone still counts.
apiVersion: apps/v1
kind: Deployment
metadata: {name: strict, namespace: shop}
spec:
  replicas: 6
  selector: &strict {matchLabels: {app: strict}}
  template:
    metadata: {labels: {app: strict}}
    spec:
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector: *strict
      containers:
        - {name: app, image: shop/app, resources: {requests: {cpu: 100m, memory: 128Mi}}}
---
apiVersion: v1
kind: Service
metadata: {name: strict, namespace: shop}
spec: {selector: {app: strict}, ports: [{port: 80}]}
---
# Can run only where its EBS volume is, which this class puts in the zone that the demo leaves.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: gp3-us-west-2a}
provisioner: ebs.csi.aws.com
volumeBindingMode: WaitForFirstConsumer
allowedTopologies:
  - matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [us-west-2a]}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ledger, namespace: shop}
spec:
  serviceName: ledger
  selector: {matchLabels: {app: ledger}}
  template:
    metadata: {labels: {app: ledger}}
    spec:
      containers:
        - name: db
          image: shop/ledger
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: gp3-us-west-2a
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: ledger, namespace: shop}
spec: {selector: {app: ledger}, ports: [{port: 5432}]}
