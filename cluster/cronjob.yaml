# Each night, label what is new on one GPU, and train again if the labels changed.
# Ray stays on the pod's loopback, with no dashboard.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: sos-ray
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3  # a new attempt resumes
      podFailurePolicy:
        rules:
          # Bad input (2) and unreadable images (3) would be the same the next time.
          - action: FailJob
            onExitCodes: {operator: In, values: [2, 3]}
          - action: Ignore
            onPodConditions:
              - {type: DisruptionTarget, status: "True"}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {fsGroup: 1000}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: sos-ray
              image: registry.example.com/sos-ray:0.1.0
              command: [sos-ray, run, configs/scheduled.yaml]
              env:
                - {name: HF_HOME, value: /cache}
              envFrom:
                - secretRef:
                    name: sos-ray-storage
              resources:
                requests: {cpu: "6", memory: 32Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "6", memory: 32Gi, nvidia.com/gpu: "1"}
              volumeMounts:
                - {name: shared-memory, mountPath: /dev/shm}
                - {name: cache, mountPath: /cache}
          volumes:
            - name: shared-memory
              emptyDir: {medium: Memory}
            - name: cache
              persistentVolumeClaim: {claimName: sos-ray-cache}
---
# The weights are downloaded on the first night alone.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sos-ray-cache
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
