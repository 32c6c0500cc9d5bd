# The values for Pinot's chart with which users of release 0.2.0 added the sidecar. Pods that were
# made with them must keep working.
broker:
  resources:
    requests:
      # Only a request reserves room on the node: the volume's 10Gi, and 2Gi for Pinot's logs.
      ephemeral-storage: 12Gi
  persistence:
    extraVolumes:
      - name: response-store
        emptyDir: {sizeLimit: 10Gi}
      # Optional, because a missing Secret would otherwise stop the broker from starting.
      - name: response-store-token
        secret: {secretName: response-store-sidecar, optional: true}
      - name: response-store-no-account
        emptyDir: {}
    extraVolumeMounts:
      - {name: response-store, mountPath: /tmp/broker/responseStore}
  initContainers:
    - name: response-store
      # The operator's image. Pin it: a new tag restarts every broker.
      image: response-store-operator:0.2.0
      args: [sidecar]
      restartPolicy: Always
      # It has no probe, because a failed probe would take the broker out of its Service.
      ports:
        - {name: response-store, containerPort: 8199}
      # Equal requests and limits keep a Guaranteed pod Guaranteed. An ephemeral-storage limit here
      # would become the whole pod's.
      resources:
        requests: {cpu: 250m, memory: 192Mi}
        limits: {cpu: 250m, memory: 192Mi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: response-store, mountPath: /tmp/broker/responseStore, readOnly: true}
        - {name: response-store-token, mountPath: /var/run/secrets/response-store, readOnly: true}
        # An empty directory here keeps the pod's service-account token out of the sidecar.
        - {name: response-store-no-account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
