//! Values that users write, parsed into types that cannot be wrong.
//!
//! Each has its CEL rule beside its parser, and both give the same advice.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use serde_json::Value;
use url::Url;

use super::quantity_bytes;

/// Text that is not the value it should be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadValue(String);

pub(super) fn bad(text: &str, advice: &str) -> BadValue {
    BadValue(format!("got {text:?}: {advice}"))
}

/// Derives serde and the CRD schema from `FromStr` and `Display`. Numbers are read as their text,
/// so that a bare `30` gets the parser's advice and not a type error.
macro_rules! scalar {
    ($type:ident, $schema:tt) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                match Value::deserialize(deserializer)? {
                    Value::String(text) => text.parse(),
                    other => other.to_string().parse(),
                }
                .map_err(D::Error::custom)
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

/// A duration such as `1h30m`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ApiDuration(pub Duration);

const DURATION_ADVICE: &str =
    "write a whole number and a unit (ms, s, m, h or d), such as 30s, 5m or 1h30m";

/// Longer spans mean the same thing, and this one can be added to any clock.
const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

impl FromStr for ApiDuration {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        // humantime alone also takes `1M` (a month) and `1y`.
        let mut units = text
            .split(|c: char| c.is_ascii_digit())
            .filter(|unit| !unit.is_empty());
        let plain = units.all(|unit| ["ms", "s", "m", "h", "d"].contains(&unit));
        match humantime::parse_duration(text) {
            Ok(span) if plain && text != "0" => Ok(Self(span.min(FOR_EVER))),
            _ => Err(bad(text, DURATION_ADVICE)),
        }
    }
}

impl fmt::Display for ApiDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut left = self.0.as_millis();
        if left == 0 {
            return f.write_str("0s");
        }
        for (unit, size) in [
            ("d", 86_400_000),
            ("h", 3_600_000),
            ("m", 60_000),
            ("s", 1000),
            ("ms", 1),
        ] {
            if left >= size {
                write!(f, "{}{unit}", left / size)?;
                left %= size;
            }
        }
        Ok(())
    }
}

scalar!(ApiDuration, {
    "x-kubernetes-int-or-string": true,
    "x-kubernetes-validations": [{
        "rule": "type(self) == string && self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')",
        "message": DURATION_ADVICE,
    }],
});

/// An [`ApiDuration`] inside a list, where the cost limit of CEL needs a string of bounded length.
pub(super) fn listed_duration(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = ApiDuration::json_schema(generator);
    schema.remove("x-kubernetes-int-or-string");
    schema.insert("type".into(), "string".into());
    schema.insert("maxLength".into(), 64.into());
    schema
}

pub(super) use scalar;

/// A size budget in bytes, written as a Kubernetes quantity.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size(pub u64);

const SIZE_ADVICE: &str = "write a size of at least 1Mi, such as 500Mi or 10Gi (no B; a bare 20 is 20 bytes, and 500m is half a byte)";

impl FromStr for Size {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match quantity_bytes(text) {
            Some(bytes) if bytes >= 1 << 20 => Ok(Self(bytes)),
            _ => Err(bad(text, SIZE_ADVICE)),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

scalar!(Size, {
    "x-kubernetes-int-or-string": true,
    "x-kubernetes-validations": [{
        "rule": "type(self) == int ? self >= 1048576 : isQuantity(self) && !quantity(self).isLessThan(quantity('1Mi'))",
        "message": SIZE_ADVICE,
    }],
});

/// A port, by number or by name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Port {
    Number(u16),
    Name(String),
}

const PORT_ADVICE: &str = "write a port's name, or a number from 1 to 65535";

impl FromStr for Port {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text.parse() {
            Ok(number @ 1..) => Ok(Self::Number(number)),
            Err(_) if is_dns_label(text) && !text.bytes().all(|b| b.is_ascii_digit()) => {
                Ok(Self::Name(text.into()))
            }
            _ => Err(bad(text, PORT_ADVICE)),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

scalar!(Port, {
    "x-kubernetes-int-or-string": true,
    "x-kubernetes-validations": [{
        "rule": "type(self) == string && !self.matches('^[0-9]+$') ? self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$') : int(self) >= 1 && int(self) <= 65535",
        "message": PORT_ADVICE,
    }],
});

/// The name of an object or a host: safe in a path and in a header.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name(String);

const NAME_ADVICE: &str =
    "write a name of lower-case letters, digits, '-' and '.', with no namespace or port";

fn is_dns_label(text: &str) -> bool {
    let plain = text
        .bytes()
        .all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-');
    plain && !text.is_empty() && !text.starts_with('-') && !text.ends_with('-')
}

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        if text.len() <= 253 && text.split('.').all(is_dns_label) {
            Ok(Self(text.into()))
        } else {
            Err(bad(text, NAME_ADVICE))
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

scalar!(Name, {
    "type": "string",
    "maxLength": 253,
    "x-kubernetes-validations": [{
        "rule": "self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')",
        "message": NAME_ADVICE,
    }],
});

/// Where a broker or a controller answers: http or https, with no login, query or fragment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BaseUrl(Url);

const URL_ADVICE: &str =
    "write a URL such as http://pinot-broker-0:8099, with no user, password, query or fragment";

impl BaseUrl {
    pub fn url(&self) -> &Url {
        &self.0
    }
}

impl FromStr for BaseUrl {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let rest = text
            .strip_prefix("http://")
            .or_else(|| text.strip_prefix("https://"));
        let plain = rest.is_some_and(|rest| {
            !rest.starts_with('/')
                && !rest.contains(|c: char| "@?#\\".contains(c) || c.is_ascii_whitespace())
        });
        match Url::parse(text) {
            Ok(url) if plain && text.chars().count() <= 512 => Ok(Self(url)),
            // The text is not quoted: it may hold a password.
            Err(error) if plain => Err(BadValue(format!("{error}: {URL_ADVICE}"))),
            _ => Err(BadValue(URL_ADVICE.into())),
        }
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_str().trim_end_matches('/').fmt(f)
    }
}

/// A URL as a spec holds it. The API server admits hosts that cannot exist, such as `10.0.0.256`,
/// and no rule can tell them all, so it is parsed when the spec is checked.
#[derive(Debug, Clone)]
pub struct UrlText(String);

impl UrlText {
    pub fn parse(&self) -> Result<BaseUrl, BadValue> {
        self.0.parse()
    }
}

impl From<&BaseUrl> for UrlText {
    fn from(url: &BaseUrl) -> Self {
        Self(url.to_string())
    }
}

impl FromStr for UrlText {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        Ok(Self(text.into()))
    }
}

impl fmt::Display for UrlText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

scalar!(UrlText, {
    "type": "string",
    "maxLength": 512,
    "x-kubernetes-validations": [{
        "rule": r"self.matches(r'^https?://[^/@?#\\\s][^@?#\\\s]*$') && isURL(self) && url(self).getHostname() != '' && (url(self).getPort() == '' || double(url(self).getPort()) <= 65535.0)",
        "message": URL_ADVICE,
    }],
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_take_five_units_and_their_compounds() {
        for (text, millis) in [
            ("500ms", 500),
            ("0s", 0),
            ("1h30m", 5_400_000),
            ("2d", 172_800_000),
        ] {
            let span: ApiDuration = text.parse().unwrap();
            assert_eq!(
                (span.0.as_millis(), span.to_string()),
                (millis, text.to_owned())
            );
        }
        for text in ["30", "0", "", "1M", "1y", "1.5h", "-5m", "5 m", "5min", "m"] {
            assert!(text.parse::<ApiDuration>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_quantities_of_at_least_a_mebibyte() {
        for (text, bytes) in [
            ("1Mi", 1 << 20),
            ("1.5Gi", 3 << 29),
            ("1.1G", 1_100_000_000),
            ("2e9", 2_000_000_000),
            ("1048576", 1 << 20),
        ] {
            assert_eq!(text.parse(), Ok(Size(bytes)));
        }
        for text in [
            "20", "500m", "10GB", "10gi", "10 Gi", "-1Gi", "1M", "inf", "NaN", "",
        ] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_refused_url_is_not_quoted() {
        let error = "http://admin:hunter2@broker"
            .parse::<BaseUrl>()
            .unwrap_err();
        assert!(!error.to_string().contains("hunter2"));
    }
}
