apiVersion: v2
name: response-store-operator
description: Keeps Apache Pinot's cursor response stores from filling the disk
type: application
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.29.0-0"
keywords: [pinot, operator, cleanup]
annotations:
  artifacthub.io/license: Apache-2.0
  artifacthub.io/operator: "true"
