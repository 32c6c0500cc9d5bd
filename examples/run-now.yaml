# Runs the policy `pinot` now, even if it is suspended.
apiVersion: responsestore.dev/v1alpha1
kind: CleanupRun
metadata:
  name: pinot-now
spec:
  policy: pinot
