//! A restart that no delete has met, which random stories seldom have.

use parking_lot::Mutex;
use serde_json::json;

use super::{
    network::Client,
    story::Story,
    world::{Role, World},
};
use crate::{
    guard::{
        Guard,
        requests::{Route, check},
    },
    run::{Environment, Overrides, ResolvedSpec},
    source::{Discover, Source, Stores},
};

#[tokio::test(start_paused = true)]
async fn a_restart_that_only_a_check_has_met_breaks_the_route_of_an_earlier_listing() {
    let (environment, stores) = (Environment::default(), Stores::default());
    let world = World::new(
        Story::lasting(9),
        Guard::new().0.state(),
        Default::default(),
    );
    let world = Mutex::new(world).into();
    let spec = serde_json::from_value(json!({"brokers": {"urls": ["http://b0"]}})).unwrap();
    let spec = ResolvedSpec::new(&spec, Overrides::default(), &environment).unwrap();
    let context = environment.resources.context(&spec.settings, &stores);
    let (discovery, network) = Client::new(&world, Role::Guard).clients();
    let brokers = discovery.brokers().await.unwrap().brokers;
    let endpoint = brokers[0].endpoint.as_ref().unwrap();
    let route = Route::new(Source::new(context, &network, "b0", endpoint));
    check(context, &route.source, &brokers[0], &brokers).await;
    assert!(!route.is_broken());

    world.lock().brokers[0].restarts += 1;
    check(context, &route.source, &brokers[0], &brokers).await;

    assert!(route.is_broken());
}
