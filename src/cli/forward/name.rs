//! What a host's name would stand for inside a cluster.

/// A Service, or one pod of a headless one.
#[derive(Debug, PartialEq)]
pub struct ClusterName<'a> {
    pub pod: Option<&'a str>,
    pub service: &'a str,
    pub namespace: &'a str,
    /// Whether it has the label `svc`, and so is surely meant for a cluster.
    pub is_explicit: bool,
}

impl<'a> ClusterName<'a> {
    /// `None` without a namespace: the meaning of such a name depends on where it is asked.
    pub fn parse(host: &'a str) -> Option<Self> {
        let labels: Vec<_> = host.trim_end_matches('.').split('.').collect();
        let (pod, service, namespace, is_explicit) = match labels[..] {
            [pod, service, namespace, "svc", ..] => (Some(pod), service, namespace, true),
            [service, namespace, "svc", ..] => (None, service, namespace, true),
            [pod, service, namespace] => (Some(pod), service, namespace, false),
            [service, namespace] => (None, service, namespace, false),
            _ => return None,
        };
        // They go into the paths of requests.
        let is_plain = |label: &str| label.parse::<crate::api::Name>().is_ok();
        (pod.into_iter().chain([service, namespace]).all(is_plain)).then_some(Self {
            pod,
            service,
            namespace,
            is_explicit,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_a_pods_or_a_services_only_with_its_namespace() {
        let parts = |host| ClusterName::parse(host).map(|n| (n.pod, n.service, n.namespace));
        for host in ["b-0.h.ns.svc.cluster.local.", "b-0.h.ns.svc", "b-0.h.ns"] {
            assert_eq!(parts(host), Some((Some("b-0"), "h", "ns")), "{host}");
        }
        for host in ["h.ns.svc.corp.example", "h.ns.svc", "h.ns"] {
            assert_eq!(parts(host), Some((None, "h", "ns")), "{host}");
        }
        for host in ["h", "a.b.corp.example", "h..svc", "h_1.ns.svc"] {
            assert_eq!(parts(host), None, "{host}");
        }
    }
}
