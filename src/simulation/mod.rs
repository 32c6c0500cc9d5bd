//! A whole policy on paused time, judged by a simulated disk and never by what it reports.
//!
//! A `story` says what clients write and what goes wrong, and a seed fixes all of it. `play` runs
//! the real guard and real runs against the `world`, which they find among its `pods` and reach through the `network`. The
//! sidecars there answer from the real index and its sampling. `checks` and `selection` have what
//! must hold in every story, `seeds` plays random ones, and `cases` plays those that have a name.

mod cases;
mod checks;
mod clients;
mod disk;
mod network;
mod play;
mod pods;
mod seeds;
mod selection;
mod story;
mod world;
