# A StatefulSet of the shape that Pinot's chart gives its brokers, with a user's own keystore.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: pinot-broker, namespace: pinot}
spec:
  replicas: 3
  serviceName: pinot-broker-headless
  selector:
    matchLabels: {app: pinot, component: broker}
  template:
    metadata:
      labels: {app: pinot, component: broker, release: pinot}
    spec:
      securityContext: {}
      initContainers:
        - name: make-keystore
          image: openssl
          volumeMounts:
            - {name: keystore, mountPath: /keystore}
      containers:
        - name: broker
          image: apachepinot/pinot:1.5.1
          args: [StartBroker, -configFileName, /var/pinot/broker/config/pinot-broker.conf]
          env:
            - {name: JAVA_OPTS, value: -Xms256M -Xmx1G}
          ports:
            - {name: broker, containerPort: 8099}
          volumeMounts:
            - {name: config, mountPath: /var/pinot/broker/config}
            - {name: keystore, mountPath: /keystore}
      volumes:
        - {name: config, configMap: {name: pinot-broker-config}}
        - {name: keystore, emptyDir: {}}
