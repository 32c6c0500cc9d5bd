//! `spec.brokers`: the four ways to find brokers.

use std::{collections::BTreeMap, num::NonZeroU16};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BaseUrl, Invalid, Name, Port, UrlText, require};

const ONE_SOURCE: &str = "set exactly one of service, pods, controllers and urls";
const EMPTY_SELECTOR: &str =
    "an empty selector matches every pod: write matchLabels such as {component: broker}";
const MAX_URLS: usize = 256;

/// Where the brokers are. Set exactly one field.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.service), has(self.pods), has(self.controllers), has(self.urls)].exists_one(set, set)",
    "message": ONE_SOURCE,
}]))]
pub struct Brokers {
    /// The pods behind a Service in the policy's namespace. Each pod is addressed by itself.
    pub service: Option<ServiceSource>,
    /// The pods that a selector matches in the policy's namespace.
    pub pods: Option<PodsSource>,
    /// The online brokers that a Pinot controller names.
    pub controllers: Option<ControllersSource>,
    /// Fixed addresses, one per broker; never a load balancer.
    #[schemars(length(min = 1, max = MAX_URLS))]
    pub urls: Option<Vec<UrlText>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ServiceSource {
    /// The Service's name.
    pub name: Name,
    /// A port of the Service, by name or number. Default: its only port, else the one named `broker`.
    pub port: Option<Port>,
    /// How brokers are spoken to. Default: http.
    pub scheme: Option<Scheme>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PodsSource {
    /// Selects the broker pods. It must not be empty.
    pub selector: Selector,
    /// A container port's name, or a number. Default: 8099.
    pub port: Option<Port>,
    /// How brokers are spoken to. Default: http.
    pub scheme: Option<Scheme>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ControllersSource {
    /// Pinot controllers. Any one that answers is enough.
    #[schemars(length(min = 1, max = MAX_URLS))]
    pub urls: Vec<UrlText>,
    /// Only this tenant's brokers. Default: those of every tenant.
    #[schemars(length(min = 1, max = 253))]
    pub tenant: Option<String>,
    /// How brokers are spoken to. Default: http.
    pub broker_scheme: Option<Scheme>,
    /// The port of every broker. Default: the one that the controller gives, which is the plain one
    /// if a broker has both.
    #[schemars(with = "Option<i32>", range(min = 1, max = 65535))]
    pub broker_port: Option<NonZeroU16>,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    #[default]
    Http,
    Https,
}

impl Scheme {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }
}

// Not k8s-openapi's LabelSelector, which ignores a misspelt field and so would select more.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.matchLabels) && size(self.matchLabels) > 0 || has(self.matchExpressions) && size(self.matchExpressions) > 0",
    "message": EMPTY_SELECTOR,
}]))]
pub struct Selector {
    /// Labels that a pod must have.
    pub match_labels: Option<BTreeMap<String, String>>,
    /// Requirements that a pod's labels must meet.
    pub match_expressions: Option<Vec<Requirement>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Requirement {
    /// The label.
    pub key: String,
    /// How the label relates to the values.
    pub operator: Operator,
    /// At least one for In and NotIn; none for Exists and DoesNotExist.
    pub values: Option<Vec<String>>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    /// The selector as the API server takes it in a query.
    pub fn query(&self) -> Result<String, Invalid> {
        const FIELD: &str = "spec.brokers.pods.selector";
        let word = |text: &str| {
            if text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
            {
                Ok(text.to_owned())
            } else {
                Err(Invalid::new(
                    FIELD,
                    format!(
                        "{text:?} is not a label: write letters, digits, '-', '_', '.' and '/'"
                    ),
                ))
            }
        };
        let key = |text: &str| {
            require(!text.is_empty(), FIELD, "a label's key is empty").and_then(|()| word(text))
        };

        let mut terms = Vec::new();
        for (name, value) in self.match_labels.iter().flatten() {
            terms.push(format!("{}={}", key(name)?, word(value)?));
        }
        for requirement in self.match_expressions.iter().flatten() {
            let name = key(&requirement.key)?;
            let values: Vec<_> = requirement
                .values
                .iter()
                .flatten()
                .map(|value| word(value))
                .collect::<Result<_, _>>()?;
            terms.push(match (requirement.operator, values.is_empty()) {
                (Operator::In, false) => format!("{name} in ({})", values.join(",")),
                (Operator::NotIn, false) => format!("{name} notin ({})", values.join(",")),
                (Operator::Exists, true) => name,
                (Operator::DoesNotExist, true) => format!("!{name}"),
                _ => {
                    return Err(Invalid::new(
                        FIELD,
                        "give In and NotIn values, and Exists and DoesNotExist none",
                    ));
                }
            });
        }
        require(!terms.is_empty(), FIELD, EMPTY_SELECTOR)?;
        Ok(terms.join(","))
    }
}

/// The one field of [`Brokers`] that is set.
#[derive(Debug, Clone)]
pub enum Source {
    Service(ServiceSource),
    Pods {
        selector: String,
        port: Port,
        scheme: Scheme,
    },
    Controllers(ControllersSource),
    Urls(Vec<BaseUrl>),
}

/// A [`Source`] by name, as `--broker-sources` lists them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum SourceKind {
    Service,
    Pods,
    Controllers,
    Urls,
}

impl Source {
    pub fn kind(&self) -> SourceKind {
        match self {
            Self::Service(_) => SourceKind::Service,
            Self::Pods { .. } => SourceKind::Pods,
            Self::Controllers(_) => SourceKind::Controllers,
            Self::Urls(_) => SourceKind::Urls,
        }
    }
}

fn parse_urls(urls: &[UrlText], field: &'static str) -> Result<Vec<BaseUrl>, Invalid> {
    let some = (1..=MAX_URLS).contains(&urls.len());
    require(some, field, "write from 1 to 256 URLs")?;
    let parse = |(url, place): (&UrlText, usize)| {
        url.parse()
            .map_err(|error| Invalid::new(field, format!("URL {place}: {error}")))
    };
    urls.iter().zip(1..).map(parse).collect()
}

impl ControllersSource {
    pub fn urls(&self) -> Result<Vec<BaseUrl>, Invalid> {
        parse_urls(&self.urls, "spec.brokers.controllers.urls")
    }
}

impl Brokers {
    pub fn source(&self) -> Result<Source, Invalid> {
        match (&self.service, &self.pods, &self.controllers, &self.urls) {
            (Some(service), None, None, None) => Ok(Source::Service(service.clone())),
            (None, Some(pods), None, None) => Ok(Source::Pods {
                selector: pods.selector.query()?,
                port: pods.port.clone().unwrap_or(Port::Number(8099)),
                scheme: pods.scheme.unwrap_or_default(),
            }),
            (None, None, Some(controllers), None) => {
                controllers.urls()?;
                // A URL drops the segments `.` and `..`, which would ask for every tenant.
                let named = controllers.tenant.as_ref().is_none_or(|tenant| {
                    !tenant.trim_matches('.').is_empty() && tenant.chars().count() <= 253
                });
                require(
                    named,
                    "spec.brokers.controllers.tenant",
                    "write a tenant's name, or leave the field out",
                )?;
                Ok(Source::Controllers(controllers.clone()))
            }
            (None, None, None, Some(urls)) => {
                parse_urls(urls, "spec.brokers.urls").map(Source::Urls)
            }
            _ => Err(Invalid::new("spec.brokers", ONE_SOURCE)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn query(selector: Value) -> Result<String, Invalid> {
        serde_json::from_value::<Selector>(selector)
            .unwrap()
            .query()
    }

    #[test]
    fn a_selector_becomes_a_query() {
        let selector = json!({"matchLabels": {"app": "pinot"}, "matchExpressions": [
            {"key": "tier", "operator": "NotIn", "values": ["a", "b"]},
            {"key": "canary", "operator": "DoesNotExist"},
        ]});
        assert_eq!(
            query(selector).unwrap(),
            "app=pinot,tier notin (a,b),!canary"
        );
    }

    #[test]
    fn text_in_a_label_cannot_become_syntax() {
        assert!(query(json!({"matchLabels": {"app!": "pinot"}})).is_err());
        assert!(query(json!({"matchExpressions": [{"key": "", "operator": "Exists"}]})).is_err());
    }
}
