# A fleet whose disks do not last: leases and checkpoints are in DynamoDB. See docs/deploying.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fanlog-orders
  annotations:
    # A role with the policy in iam/fleet.json.
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/fanlog-orders
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: fanlog-orders
data:
  fanlog.toml: |
    stream = "orders"
    max_memory = "256MiB"
    max_disk = "2GiB"
    log_format = "json"

    # It retries without end.
    [processor.billing]
    webhook = "http://billing:9000/events"
    shutdown_grace = "10s"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fanlog-orders
spec:
  replicas: 3
  # Time for a new worker to take its share before the next old one leaves.
  minReadySeconds: 20
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: fanlog
      app.kubernetes.io/instance: orders
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fanlog
        app.kubernetes.io/instance: orders
    spec:
      serviceAccountName: fanlog-orders
      # Well above shutdown_grace: after it, checkpoints are stored and shards handed over.
      terminationGracePeriodSeconds: 45
      # A service's variables could pass for fanlog's own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: fanlog
          image: registry.example.com/fanlog:0.1.0
          args: [run, --lease-table, orders-leases]
          env:
            - name: FANLOG_CONFIG
              value: /etc/fanlog/fanlog.toml
            - name: AWS_REGION
              value: us-east-1
            # Below the mount, so that fanlog makes the directory and owns it.
            - name: FANLOG_DATA_DIR
              value: /var/lib/fanlog/orders
            # This says that the nodes' disks are encrypted. Take it out if they are not.
            - name: FANLOG_ENCRYPTED_VOLUME
              value: "true"
            # In an IPv6 cluster, write [::] for 0.0.0.0 in these three, or the probes will fail.
            - name: FANLOG_METRICS_LISTEN
              value: 0.0.0.0:9464
            - name: FANLOG_LISTEN
              value: 0.0.0.0:7070
            - name: FANLOG_KINESIS_LISTEN
              value: 0.0.0.0:4567
            # The admin's token. Give each team one of its own in fanlog.toml.
            - name: FANLOG_TOKEN
              valueFrom:
                secretKeyRef:
                  name: fanlog-orders
                  key: token
          lifecycle:
            # Time for the Service to stop sending new connections here.
            preStop:
              sleep:
                seconds: 5
          ports:
            - name: api
              containerPort: 7070
            - name: kinesis
              containerPort: 4567
            - name: metrics
              containerPort: 9464
          # This passes while the log is being opened, so no startup probe is needed.
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          resources:
            requests:
              cpu: 250m
              memory: 512Mi
              ephemeral-storage: 3Gi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: log
              mountPath: /var/lib/fanlog
            # Handlers expect to be able to write here.
            - name: tmp
              mountPath: /tmp
            - name: config
              mountPath: /etc/fanlog
              readOnly: true
      volumes:
        - name: log
          emptyDir:
            # Above max_disk, since a pod that passes this is evicted.
            sizeLimit: 3Gi
        - name: tmp
          emptyDir: {}
        - name: config
          configMap:
            name: fanlog-orders
---
# Any worker serves any shard. Workers also reach each other on the port `api`, which a
# NetworkPolicy has to allow.
apiVersion: v1
kind: Service
metadata:
  name: fanlog-orders
spec:
  selector:
    app.kubernetes.io/name: fanlog
    app.kubernetes.io/instance: orders
  ports:
    - name: api
      port: 7070
      targetPort: api
    - name: kinesis
      port: 4567
      targetPort: kinesis
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fanlog-orders
spec:
  maxUnavailable: 1
  # During an AWS outage no pod is ready, which should not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fanlog
      app.kubernetes.io/instance: orders
