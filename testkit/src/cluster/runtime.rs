//! The runtime of background tasks.

use std::sync::LazyLock;

use tokio::runtime::Runtime;

/// Serves what outlives a test, since each test's own runtime ends with it.
pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));
