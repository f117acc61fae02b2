# One experiment on KubeRay 1.6 or later, on 0 to 8 GPU workers. See docs/cluster.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sos-ray
spec:
  entrypoint: python /opt/sos-ray/jobs/run.py /opt/sos-ray/configs/scheduled.yaml
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  backoffLimit: 2  # a new attempt resumes
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    headGroupSpec:
      serviceType: ClusterIP
      enableIngress: false
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: registry.example.com/sos-ray:0.1.0
              envFrom:
                - secretRef:
                    name: sos-ray-storage
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: registry.example.com/sos-ray:0.1.0
                envFrom:
                  - secretRef:
                      name: sos-ray-storage
                resources:
                  requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
