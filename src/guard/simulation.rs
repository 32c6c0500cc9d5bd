//! A whole policy.
