# Submits the job in the ConfigMap rayrec-job to the cluster of raycluster.yaml, every night.
# This is a plain CronJob, since KubeRay's RayCronJob cannot forbid overlaps.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: rayrec-nightly
spec:
  schedule: "30 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 14
  jobTemplate:
    spec:
      backoffLimit: 0 # A bad file would only fail again. The next night takes up what is unfinished.
      activeDeadlineSeconds: 82800 # Or one stuck night would block all later ones.
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          containers:
            - name: submit
              image: registry.example.org/rayrec:0.2.0
              command: [rayrec, submit, /etc/rayrec/job.yaml, --address, "http://rayrec-head-svc:8265"]
              env:
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: rayrec-token, key: auth_token}
              resources:
                requests: {cpu: 250m, memory: 1Gi}
                limits: {memory: 2Gi}
              securityContext:
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
              volumeMounts:
                - {name: job, mountPath: /etc/rayrec, readOnly: true}
          volumes:
            - name: job
              configMap: {name: rayrec-job}
