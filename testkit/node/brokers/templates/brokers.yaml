apiVersion: v1
kind: ConfigMap
metadata: {name: pinot-broker-config}
data:
  pinot-broker.conf: pinot.broker.client.queryPort=8099
---
apiVersion: v1
kind: Service
metadata: {name: pinot-broker}
spec:
  selector: {app: pinot, component: broker}
  ports:
    - {name: broker, port: 8099}
---
apiVersion: apps/v1
kind: {{ .Values.kind }}
metadata: {name: pinot-broker}
spec:
  replicas: {{ .Values.replicas }}
  {{- if eq .Values.kind "StatefulSet" }}
  serviceName: pinot-broker-headless
  podManagementPolicy: Parallel
  {{- end }}
  selector:
    matchLabels: {app: pinot, component: broker}
  template:
    metadata:
      labels: {app: pinot, component: broker}
      annotations: {revision: {{ quote .Values.revision }}}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {{ toJson .Values.podSecurityContext }}
      initContainers:
        - name: make-keystore
          image: busybox:local
          command: [/busybox, touch, /keystore/keys.p12]
          resources:
            limits: {cpu: 100m, memory: 32Mi}
          volumeMounts:
            - {name: keystore, mountPath: /keystore}
      containers:
        - {{ omit .Values.broker "volumeMounts" | toYaml | indent 10 | trim }}
          volumeMounts:
            - {name: config, mountPath: /var/pinot/broker/config}
            - {name: keystore, mountPath: /keystore}
            {{- range .Values.broker.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: pinot-broker-config}}
        - {name: keystore, emptyDir: {}}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
