//! A cron line as a CronJob reads it, where croner would read it otherwise or not at all.

/// The least and the most value of each field, and the names of its values from the least up.
const FIELDS: [(usize, usize, &str); 5] = [
    (0, 59, ""),
    (0, 23, ""),
    (1, 31, ""),
    (1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    (0, 6, "sun mon tue wed thu fri sat"),
];

/// The line with each field as `*` or a plain list, which have only one reading. `None` if it is
/// not five fields that a CronJob takes.
pub(super) fn spell_out(line: &str) -> Option<String> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let fields: [&str; 5] = fields.try_into().ok()?;
    let plain: Option<Vec<_>> = fields.into_iter().zip(FIELDS).map(field).collect();
    Some(plain?.join(" "))
}

fn field((text, (least, most, names)): (&str, (usize, usize, &str))) -> Option<String> {
    let value = |word: &str| {
        let mut names = names.split_whitespace();
        match names.position(|name| name.eq_ignore_ascii_case(word)) {
            Some(index) => Some(least + index),
            None => word.parse().ok(),
        }
    };
    // A day field with a star anywhere in it leaves the choice of days to the other.
    let (mut values, mut has_star) = (Vec::new(), false);
    for item in text.split(',').filter(|item| !item.is_empty()) {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(step.parse().ok().filter(|step| *step > 0)?)),
            None => (item, None),
        };
        let (first, last) = match range.split('-').collect::<Vec<_>>()[..] {
            ["*" | "?", ..] => {
                has_star |= step.unwrap_or(1) == 1;
                (least, most)
            }
            [first] if step.is_some() => (value(first)?, most),
            [only] => (value(only)?, value(only)?),
            [first, last] => (value(first)?, value(last)?),
            _ => return None,
        };
        if first < least || first > last || last > most {
            return None;
        }
        let stepped = (first..=last).step_by(step.unwrap_or(1));
        values.extend(stepped.map(|value| value.to_string()));
    }
    match has_star {
        true => Some("*".into()),
        false => (!values.is_empty()).then(|| values.join(",")),
    }
}
