//! Kubernetes quantities, as bytes.

const KI: f64 = 1024.0;
const UNITS: [(&str, f64); 15] = [
    ("Ki", KI),
    ("Mi", KI * KI),
    ("Gi", KI * KI * KI),
    ("Ti", KI * KI * KI * KI),
    ("Pi", KI * KI * KI * KI * KI),
    ("Ei", KI * KI * KI * KI * KI * KI),
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
];

/// A quantity to the nearest byte, and at most `i64::MAX`, as in Kubernetes. `None` for a negative
/// one, and for anything else.
pub fn quantity_bytes(text: &str) -> Option<u64> {
    let (number, unit) = UNITS
        .into_iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((text, 1.0));
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    // Kubernetes reads 64 bits of an exponent, and keeps 32.
    let exponent = exponent.parse::<i64>().ok()? as i32;
    let bytes = format!("{digits}e{exponent}").parse::<f64>().ok()? * unit;
    (bytes >= 0.0).then(|| bytes.round() as i64 as u64)
}

/// Bytes as Kubernetes users read them: `1.2Gi`.
pub fn show_bytes(bytes: u64) -> String {
    let text = bytesize::ByteSize(bytes).display().iec().to_string();
    text.replace([' ', 'B'], "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_is_read_however_kubernetes_writes_it() {
        for (text, bytes) in [
            ("0", 0),
            ("300Mi", 300 << 20),
            ("1.1Gi", 1_181_116_006),
            ("1181116006400m", 1_181_116_006),
            ("1073849198182400u", 1_073_849_198),
            ("2000000000000000n", 2_000_000),
            ("+.5Ti", 1 << 39),
            ("5.k", 5000),
            ("12e6", 12_000_000),
            ("12E+6", 12_000_000),
            ("12000e-3", 12),
            ("1e-4294967290", 1_000_000),
            ("1E", 1_000_000_000_000_000_000),
            ("1Ei", 1 << 60),
            ("100Ei", i64::MAX as u64),
            ("1e999", i64::MAX as u64),
        ] {
            assert_eq!(quantity_bytes(text), Some(bytes), "{text}");
        }
        for text in ["", "Gi", "-1", "1K", "1GB", "1 Gi", "1e", "inf", "NaN"] {
            assert_eq!(quantity_bytes(text), None, "{text}");
        }
    }

    #[test]
    fn bytes_are_shown_as_quantities() {
        assert_eq!(
            [0, 900, 1_288_490_189].map(show_bytes),
            ["0", "900", "1.2Gi"]
        );
    }
}
