//! Disk use over time on three real brokers that take the same queries.

use futures::future::join_all;
use serde_json::{Value, json};
use testkit::node::{Burst, LIMIT, MIB, Site};

/// MiB a second, and seconds.
const STEADY: (u64, u64) = (2, 200);
const BURST: (u64, u64) = (25, 80);

const LEFT: f64 = 70.0;
const RIGHT: f64 = 700.0;
const TOP: f64 = 60.0;
const BOTTOM: f64 = 320.0;
/// The disk use at the top of the picture. A curve that passes it is cut off.
const CEILING: u64 = 400 * MIB;

struct Curve {
    name: &'static str,
    colour: &'static str,
    /// Seconds and bytes, for as long as the broker had a disk.
    samples: Vec<(f64, u64)>,
    evicted: bool,
}

pub async fn measure() -> String {
    let budget = json!({"interval": "30s", "retention": {"maxSizePerBroker": "200Mi"}});
    let cases = [
        ("No policy", "#6b7280", Value::Null),
        ("A 200Mi budget, every 30 s", "#c8500a", budget),
        (
            "The guard",
            "#0b62c4",
            json!({"guard": {"capacity": "auto"}}),
        ),
    ];
    let sites = ["no-policy", "budget", "guard"].map(Site::new);
    let sites = join_all(sites).await;
    let brokers = sites.iter().zip(&cases).map(async |(site, (.., spec))| {
        let broker = site.real_broker("pinot-broker-0").await;
        if !spec.is_null() {
            site.install_operator(json!({})).await;
            site.policy("pinot", spec.clone()).await;
            site.until_ready("pinot").await;
        }
        broker
    });
    let brokers = join_all(brokers).await;
    let curves = brokers
        .iter()
        .zip(cases)
        .map(async |(broker, (name, colour, _))| {
            let load = async {
                // After a failure here the burst fails at once, and the verdict says why.
                let _ = broker.write(Burst::large(STEADY.0, STEADY.1)).await;
                broker.withstand(Burst::large(BURST.0, BURST.1)).await
            };
            let (outcome, mut samples) = broker.sampling(load).await;
            eprintln!("{name}: {outcome:?}");
            let evicted = outcome
                .as_ref()
                .is_err_and(|ending| ending.starts_with("Evicted"));
            assert!(evicted || outcome.is_ok(), "{name}: {outcome:?}");
            while samples.pop_if(|&mut (_, bytes)| bytes == 0).is_some() {}
            Curve {
                name,
                colour,
                samples,
                evicted,
            }
        });
    draw(&join_all(curves).await)
}

fn draw(curves: &[Curve]) -> String {
    let (onset, span) = (STEADY.1 as f64, (STEADY.1 + BURST.1) as f64);
    let x = |seconds: f64| LEFT + (RIGHT - LEFT) * seconds / span;
    let y = |bytes: u64| BOTTOM - (BOTTOM - TOP) * bytes.min(CEILING) as f64 / CEILING as f64;
    let label = |x: f64, y: f64, style: &str, words: &str| {
        format!(r#"<text x="{x:.0}" y="{y:.0}" {style}>{words}</text>"#)
    };
    let (middle, end) = (r#"text-anchor="middle""#, r#"text-anchor="end""#);
    let rule = |y: f64, style: &str| format!(r#"<path d="M{LEFT} {y:.0}H{RIGHT}" {style}/>"#);

    let mut svg = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 730 355" font-family="sans-serif" font-size="13">"#.into(),
        r#"<rect width="730" height="355" fill="white"/>"#.into(),
        format!(r##"<path d="M{:.0} {TOP}H{RIGHT}V{BOTTOM}H{0:.0}z" fill="#f5f1e8"/>"##, x(onset)),
        label(LEFT, 22.0, r#"font-weight="bold""#, "Disk use of a real Pinot broker on a real kubelet"),
        label(x(onset / 2.0), BOTTOM - 8.0, middle, &format!("cursors at {} MiB/s", STEADY.0)),
        label(x((onset + span) / 2.0), BOTTOM - 8.0, middle, &format!("a burst of {} MiB/s", BURST.0)),
    ];
    for bytes in (0..=CEILING).step_by(100 * MIB as usize) {
        svg.push(rule(y(bytes), r##"stroke="#e2e2e2""##));
        svg.push(label(
            LEFT - 8.0,
            y(bytes) + 4.0,
            end,
            &format!("{} MiB", bytes / MIB),
        ));
    }
    for seconds in (0..=span as u32).step_by(40) {
        svg.push(label(
            x(seconds.into()),
            BOTTOM + 20.0,
            middle,
            &format!("{seconds} s"),
        ));
    }
    svg.push(rule(y(LIMIT), r#"stroke="black" stroke-dasharray="6 4""#));
    svg.push(label(LEFT + 6.0, y(LIMIT) + 16.0, "", "the pod's limit"));
    for (row, curve) in curves.iter().enumerate() {
        let Curve { name, colour, .. } = curve;
        let mut points = Vec::new();
        for &(at, bytes) in curve.samples.iter().take_while(|(at, _)| *at <= span) {
            points.push((x(at), y(bytes)));
            if bytes >= CEILING {
                break;
            }
        }
        let &(last_x, last_y) = points.last().expect("a sample");
        let points: Vec<_> = points
            .iter()
            .map(|(x, y)| format!("{x:.1},{y:.1}"))
            .collect();
        svg.push(format!(
            r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="1.5" stroke-linejoin="round"/>"#,
            points.join(" ")
        ));
        let fill = format!(r#"fill="{colour}""#);
        svg.push(label(
            LEFT + 6.0,
            y(CEILING) + 16.0 * (row as f64 + 1.0) - 2.0,
            &fill,
            name,
        ));
        if let (true, Some((at, _))) = (curve.evicted, curve.samples.last()) {
            let words = format!("evicted at {at:.0} s");
            svg.push(label(
                last_x,
                last_y - 8.0,
                &format!("{middle} {fill}"),
                &words,
            ));
        }
    }
    svg.join("\n") + "\n</svg>\n"
}
