# StatefulSet or Deployment.
kind: StatefulSet
replicas: 1
# The broker's container, and its volumes beside the two that every broker has.
broker: {name: broker, image: pinot}
volumes: []
podSecurityContext: {}
# Another value replaces the pods.
revision: "1"
