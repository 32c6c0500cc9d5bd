# Holds each pod's namespaces open, and is the root of a broker, which mounts its Java.
FROM scratch
COPY busybox /
ENTRYPOINT ["/busybox", "sleep", "inf"]
