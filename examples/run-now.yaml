# Runs the policy `pinot` now, even if it is suspended.
# Use `kubectl create -f`, which gives each run a new name.
apiVersion: responsestore.dev/v1alpha1
kind: CleanupRun
metadata:
  generateName: pinot-now-
spec:
  policy: pinot
