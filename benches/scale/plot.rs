//! The plot in `docs/performance.md`: responses left over time, for each cleaner.

const LEFT: f64 = 70.0;
const TOP: f64 = 40.0;
const WIDTH: f64 = 620.0;
const HEIGHT: f64 = 260.0;

/// In the order of the curves. The limit is wide and pale, because the operator lies on top of it.
const STROKES: [(&str, u8); 3] = [("#c4c9d0", 7), ("#0b62c4", 2), ("#c8500a", 2)];

pub struct Curve {
    pub name: &'static str,
    /// The seconds from the start to each delete, in order.
    pub deletes: Vec<f64>,
}

pub fn draw(curves: &[Curve]) -> String {
    let total = curves[0].deletes.len();
    let ends = curves.iter().filter_map(|curve| curve.deletes.last());
    let span = (ends.fold(0.0, |a: f64, &b| a.max(b)) / 10.0).ceil() * 10.0;
    let x = |seconds: f64| LEFT + seconds / span * WIDTH;
    let y = |left: usize| TOP + HEIGHT * (1.0 - left as f64 / total as f64);

    let title = "Expired responses left on 10 simulated brokers (4 workers, 10 ms a request)";
    let mut svg = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 340" font-family="sans-serif" font-size="13">"#.into(),
        r#"<rect width="720" height="340" fill="white"/>"#.into(),
        text(LEFT, 22.0, "start", title),
    ];
    for left in (0..=total).step_by(total / 4) {
        svg.push(line(
            &[(x(0.0), y(left)), (x(span), y(left))],
            ("#e8e8e8", 1),
        ));
        svg.push(text(LEFT - 10.0, y(left) + 4.0, "end", &left.to_string()));
    }
    for seconds in (0..=span as u32).step_by(10) {
        svg.push(text(
            x(seconds.into()),
            y(0) + 22.0,
            "middle",
            &format!("{seconds} s"),
        ));
    }
    for (row, (curve, stroke)) in curves.iter().zip(STROKES).enumerate() {
        let samples = curve.deletes.iter().rev().enumerate().step_by(total / 100);
        let mut points: Vec<_> = samples.map(|(left, &at)| (x(at), y(left))).collect();
        points.push((x(0.0), y(total)));
        svg.push(line(&points, stroke));
        let legend = TOP + 16.0 + 19.0 * row as f64;
        svg.push(line(&[(470.0, legend), (495.0, legend)], stroke));
        svg.push(text(503.0, legend + 4.0, "start", curve.name));
    }
    svg.join("\n") + "\n</svg>\n"
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{words}</text>"#)
}

fn line(points: &[(f64, f64)], (colour, width): (&str, u8)) -> String {
    let points: Vec<_> = points
        .iter()
        .map(|(x, y)| format!("{x:.1},{y:.1}"))
        .collect();
    let points = points.join(" ");
    format!(r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}"/>"#)
}
