# The volume holds the job file, the cases, the model and the store. cluster/Dockerfile makes the image.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: kleor-reindex
spec:
  schedule: "30 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3 # A retry resumes.
      activeDeadlineSeconds: 72000
      podFailurePolicy:
        rules:
          - action: FailJob # Bad input would only be refused again.
            onExitCodes: {operator: In, values: [2]}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true}
          containers:
            - name: kleor
              image: registry.example.com/kleor:0.2.0
              command: [kleor, run, /srv/kleor/nightly-reindex.toml]
              resources:
                limits: {cpu: "8", memory: 32Gi}
              volumeMounts:
                - {name: data, mountPath: /srv/kleor}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: kleor-data}
