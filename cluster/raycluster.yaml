# A standing cluster for `rayrec submit --address`, on KubeRay 1.6 or later.
# It needs the Secrets rayrec-token and rayrec-storage, and your image: see docs/cluster.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rayrec
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
    secretName: rayrec-token
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0" # The head runs the driver, and no tasks.
    template:
      spec:
        automountServiceAccountToken: false
        containers:
          - name: head
            image: registry.example.org/rayrec:0.2.0
            envFrom:
              - secretRef: {name: rayrec-storage}
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
            securityContext:
              runAsNonRoot: true
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
              seccompProfile: {type: RuntimeDefault}
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          containers:
            - name: worker
              image: registry.example.org/rayrec:0.2.0
              envFrom:
                - secretRef: {name: rayrec-storage}
              resources:
                requests: {cpu: "8", memory: 16Gi}
                limits: {cpu: "8", memory: 16Gi}
              securityContext:
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
