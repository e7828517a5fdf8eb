# Three members that found, restart and replace themselves with one command line.
# Build the image from the Dockerfile. Add TLS before others can reach it; see docs/security.md.
apiVersion: v1
kind: Service
metadata:
  name: quorate
spec:
  clusterIP: None
  # Members must find each other before any is ready.
  publishNotReadyAddresses: true
  selector:
    app: quorate
  ports:
    - { name: client, port: 2379 }
    - { name: peer, port: 2380 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quorate
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: quorate
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: quorate
spec:
  serviceName: quorate
  replicas: 3
  # No member is ready alone, so pods must not wait for each other.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: quorate
  template:
    metadata:
      labels:
        app: quorate
    spec:
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: quorate
      containers:
        - name: quorate
          image: quorate:0.1.0
          env:
            - name: POD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          args:
            - --name=$(POD)
            - --data-dir=/var/lib/quorate
            - --initial-cluster-state=auto
            - --initial-cluster=quorate-0=http://quorate-0.quorate.$(NAMESPACE).svc:2380,quorate-1=http://quorate-1.quorate.$(NAMESPACE).svc:2380,quorate-2=http://quorate-2.quorate.$(NAMESPACE).svc:2380
            - --listen-peer-urls=http://0.0.0.0:2380
            - --initial-advertise-peer-urls=http://$(POD).quorate.$(NAMESPACE).svc:2380
            - --listen-client-urls=http://0.0.0.0:2379
            - --advertise-client-urls=http://$(POD).quorate.$(NAMESPACE).svc:2379
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --auto-compaction-retention=1h
          ports:
            - { name: client, containerPort: 2379 }
            - { name: peer, containerPort: 2380 }
            - { name: metrics, containerPort: 2381 }
          # A member holds its data in memory: 1.5 times the 2 GiB quota, and room for buffers.
          resources:
            requests: { memory: 4Gi }
          # There is no liveness probe: a member that waits for the others must be left to wait.
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 5
          volumeMounts:
            - { name: data, mountPath: /var/lib/quorate }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 8Gi
