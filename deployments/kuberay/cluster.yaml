# A Ray cluster for sweeps. Replace IMAGE, and see README.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: simsweep
spec:
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # The head runs the command, and no job.
    template:
      spec:
        containers:
          - name: head
            image: IMAGE
            envFrom:
              - secretRef: {name: simsweep}
            resources:
              requests: {cpu: "4", memory: 8Gi}
              limits: {cpu: "4", memory: 8Gi}
  workerGroupSpecs:
    - groupName: workers
      replicas: 4
      minReplicas: 4
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: IMAGE
              envFrom:
                - secretRef: {name: simsweep}
              env:  # KubeRay's init container, which waits for the head, gets `env` but not `envFrom`.
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: simsweep, key: RAY_AUTH_TOKEN}
              resources:  # One job runs for each core of the limit.
                requests: {cpu: "8", memory: 16Gi}
                limits: {cpu: "8", memory: 16Gi}
