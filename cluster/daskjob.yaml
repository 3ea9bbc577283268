# Runs kubernetes.toml under the Dask operator, which removes the cluster when the job ends.
# Every connection is mutual TLS. Make throwaway keys for each run:
#   openssl req -x509 -newkey rsa:2048 -noenc -days 7 -subj /CN=kleor -keyout tls.key -out tls.crt
#   kubectl create secret tls kleor-keys --cert tls.crt --key tls.key && rm tls.key tls.crt
#   kubectl create --filename daskjob.yaml
# Afterwards: kubectl delete daskjob/kleor secret/kleor-keys
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: kleor
spec:
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &user {runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: job
          image: &image registry.example.com/kleor:0.2.0
          command: [kleor, run, /srv/kleor/kubernetes.toml]
          env: &env
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 10m} # Pods start in any order.
            - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /keys/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT, value: /keys/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY, value: /keys/tls.key}
            - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT, value: /keys/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY, value: /keys/tls.key}
            - {name: DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT, value: /keys/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY, value: /keys/tls.key}
          resources:
            limits: {cpu: "2", memory: 8Gi}
          volumeMounts: &mounts
            - {name: data, mountPath: /srv/kleor}
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes: &volumes
        - name: data
          persistentVolumeClaim: {claimName: kleor-data} # ReadWriteMany
        - name: keys
          secret: {secretName: kleor-keys, defaultMode: 0440}
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          containers:
            - name: scheduler
              image: *image
              command: [dask, scheduler]
              args:
                - --host=$(POD_IP)
                - --port=8786
                - --protocol=tls
                - --preload=kleor_dist.execution.tls
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              env: *env
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              resources:
                limits: {cpu: "1", memory: 4Gi}
              volumeMounts: *mounts
          volumes: *volumes
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: kleor, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          containers:
            - name: worker
              image: *image
              command: [dask, worker] # For GPUs: [dask, cuda, worker], and nvidia.com/gpu below.
              args:
                - tls://kleor-scheduler:8786
                - --host=$(POD_IP)
                - --name=$(DASK_WORKER_NAME)
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              env: *env
              resources:
                limits: {cpu: "8", memory: 32Gi}
              volumeMounts: *mounts
          volumes: *volumes
