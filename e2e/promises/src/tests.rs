use std::time::Duration;

use crate::{Breach, Monitor, Pods, Pool, Side, TrafficAndPods};

type Version = &'static str;

const DRAIN: Duration = Duration::from_secs(10);

struct Fixture {
    monitor: Monitor<Version>,
    now: TrafficAndPods<Version>,
}

fn four_pods(version: Version) -> Pods<Version> {
    Pods {
        wanted: 4,
        ready: 4,
        version: Some(version),
        guaranteed: 3,
    }
}

impl Fixture {
    fn at(routed: Option<u8>, service: Side, stable: Pods<Version>, candidate: Version) -> Self {
        let candidate = four_pods(candidate);
        let now = TrafficAndPods {
            at: DRAIN,
            routed,
            service: Some(service),
            pool: None,
            stable,
            candidate,
        };
        let mut monitor = Monitor::new(DRAIN);
        monitor.accept(now.clone());
        Self { monitor, now }
    }

    fn unmanaged() -> Self {
        Self::at(None, Side::Candidate, Pods::default(), "v1")
    }

    fn releasing(share: u8) -> Self {
        Self::at(Some(share), Side::Stable, four_pods("v1"), "v2")
    }

    fn step(&mut self, change: impl FnOnce(&mut TrafficAndPods<Version>)) -> Vec<Breach<Version>> {
        change(&mut self.now);
        self.monitor
            .observe(self.now.clone())
            .into_iter()
            .map(|found| found.breach)
            .collect()
    }

    #[track_caller]
    fn allows(mut self, change: impl FnOnce(&mut TrafficAndPods<Version>)) -> Self {
        assert_eq!(self.step(change), []);
        self
    }

    #[track_caller]
    fn reports(mut self, breach: Breach<Version>, change: impl FnOnce(&mut TrafficAndPods<Version>)) {
        assert_eq!(self.step(change), [breach]);
    }

    fn passed(mut self, version: Version) -> Self {
        self.monitor.passed(version);
        self
    }
}

const UNDER_TRAFFIC: Breach<Version> = Breach::Undrained { quiet_for: None };

fn traffic_before_pods(share: u8, ready: u32, needed: u32) -> Breach<Version> {
    Breach::TrafficBeforePods { share, ready, needed }
}

#[test]
fn a_careful_initialization_and_release_break_nothing() {
    Fixture::unmanaged()
        .allows(|s| s.stable = four_pods("v1"))
        .allows(|s| s.service = Some(Side::Stable))
        .allows(|s| s.routed = Some(0))
        .allows(|s| (s.at, s.candidate.wanted) = (s.at + DRAIN, 0))
        .allows(|s| s.candidate = four_pods("v2"))
        .allows(|s| s.routed = Some(60))
        .passed("v2")
        .allows(|s| s.stable.version = Some("v2"))
        .allows(|s| s.routed = Some(0))
        .allows(|s| (s.at, s.candidate.wanted) = (s.at + DRAIN, 0));
}

#[test]
fn a_share_needs_its_pods_rounded_up() {
    Fixture::releasing(0)
        .allows(|s| s.candidate.ready = 2)
        .allows(|s| s.routed = Some(50))
        .reports(traffic_before_pods(51, 2, 3), |s| s.routed = Some(51));
}

#[test]
fn a_candidate_that_is_sized_for_its_share_is_judged_against_the_full_size() {
    let mut fixture = Fixture::releasing(0);
    fixture.monitor.set_full_size(Some(10));
    fixture
        .allows(|s| s.routed = Some(40))
        .reports(traffic_before_pods(50, 4, 5), |s| s.routed = Some(50));
}

#[test]
fn a_side_of_size_zero_takes_no_traffic() {
    Fixture::releasing(0)
        .allows(|s| s.candidate = Pods::default())
        .reports(traffic_before_pods(1, 0, 1), |s| s.routed = Some(1));
}

#[test]
fn the_main_service_moves_only_to_a_full_side() {
    Fixture::unmanaged()
        .allows(|s| {
            s.stable = Pods {
                ready: 3,
                ..four_pods("v1")
            }
        })
        .reports(traffic_before_pods(100, 3, 4), |s| s.service = Some(Side::Stable));
}

#[test]
fn taking_traffic_back_needs_one_stable_pod() {
    Fixture::releasing(60)
        .allows(|s| s.stable.ready = 1)
        .allows(|s| s.routed = Some(30))
        .allows(|s| s.stable.ready = 0)
        .reports(traffic_before_pods(100, 0, 1), |s| s.routed = Some(0));
}

#[test]
fn all_traffic_may_go_to_a_short_side_only_if_the_other_is_no_better() {
    let short_of_pods = |stable| Fixture::releasing(20).allows(|s| (s.stable.ready, s.candidate.ready) = (stable, 2));
    short_of_pods(2).allows(|s| s.routed = Some(100));
    short_of_pods(3).reports(traffic_before_pods(100, 2, 3), |s| s.routed = Some(100));
    short_of_pods(2).reports(traffic_before_pods(75, 2, 3), |s| s.routed = Some(75));
    short_of_pods(0).allows(|s| s.routed = Some(75));
}

#[test]
fn pods_do_not_stop_under_traffic() {
    Fixture::releasing(20).reports(UNDER_TRAFFIC, |s| s.candidate.wanted = 0);
}

#[test]
fn pods_outlive_their_traffic_by_the_whole_drain() {
    Fixture::releasing(20).allows(|s| s.routed = Some(0)).reports(
        Breach::Undrained {
            quiet_for: Some(DRAIN / 2),
        },
        |s| (s.at, s.candidate.wanted) = (s.at + DRAIN / 2, 0),
    );
    Fixture::releasing(20).reports(
        Breach::Undrained {
            quiet_for: Some(Duration::ZERO),
        },
        |s| (s.routed, s.candidate.wanted) = (Some(0), 0),
    );
}

#[test]
fn a_candidate_is_not_replaced_under_traffic() {
    Fixture::releasing(20).reports(UNDER_TRAFFIC, |s| s.candidate.version = Some("v3"));
}

#[test]
fn an_unmanaged_target_may_roll_but_not_stop() {
    Fixture::unmanaged()
        .allows(|s| s.candidate.version = Some("v2"))
        .allows(|s| s.stable = four_pods("v2"))
        .reports(UNDER_TRAFFIC, |s| s.candidate.wanted = 0);
}

#[test]
fn a_stable_update_keeps_enough_pods_for_its_share() {
    Fixture::releasing(25)
        .passed("v2")
        .allows(|s| s.stable.version = Some("v2"));
    Fixture::releasing(20)
        .passed("v2")
        .reports(UNDER_TRAFFIC, |s| s.stable.version = Some("v2"));
}

#[test]
fn a_stable_side_already_at_its_floor_may_be_updated() {
    Fixture::releasing(0)
        .passed("v2")
        .allows(|s| s.stable.ready = 3)
        .allows(|s| s.stable.version = Some("v2"));
}

#[test]
fn recreate_needs_the_main_service_moved_as_well() {
    let recreate = |s: &mut TrafficAndPods<Version>| {
        s.stable = Pods {
            guaranteed: 0,
            ..four_pods("v2")
        }
    };
    Fixture::releasing(100).passed("v2").reports(UNDER_TRAFFIC, recreate);
    Fixture::releasing(100)
        .passed("v2")
        .allows(|s| s.service = Some(Side::Candidate))
        .allows(|s| s.at += DRAIN)
        .allows(recreate);
}

#[test]
fn only_an_analysed_version_is_promoted() {
    Fixture::releasing(60)
        .passed("v2")
        .reports(Breach::Unanalysed("v3"), |s| s.stable.version = Some("v3"));
}

#[test]
fn the_stable_side_may_return_to_what_it_served() {
    Fixture::releasing(60)
        .passed("v2")
        .allows(|s| s.stable.version = Some("v2"))
        .allows(|s| s.stable.version = Some("v1"));
}

#[test]
fn the_stable_side_is_free_until_it_has_served() {
    Fixture::unmanaged()
        .allows(|s| s.stable = four_pods("v0"))
        .allows(|s| s.stable = four_pods("v1"))
        .allows(|s| s.service = Some(Side::Stable))
        .allows(|s| s.stable.guaranteed = 4)
        .reports(Breach::Unanalysed("v0"), |s| s.stable.version = Some("v0"));
}

#[test]
fn a_deletion_by_others_is_excused_but_the_rebuild_is_judged() {
    let mut fixture = Fixture::releasing(0);
    fixture.now.stable = Pods::default();
    fixture.monitor.accept(fixture.now.clone());
    fixture.reports(Breach::Unanalysed("v2"), |s| s.stable = four_pods("v2"));
}

#[test]
fn the_last_healthy_copy_is_not_stopped() {
    let broken = || Fixture::releasing(0).allows(|s| s.stable.ready = 0);
    broken().reports(Breach::LastCopyStopped, |s| s.candidate.wanted = 0);
    broken().reports(Breach::LastCopyStopped, |s| {
        s.candidate = Pods {
            guaranteed: 0,
            ..four_pods("v3")
        }
    });
}

#[test]
fn pods_that_serve_nothing_may_go_at_once() {
    Fixture::releasing(20)
        .allows(|s| s.candidate.ready = 0)
        .allows(|s| (s.routed, s.candidate.wanted) = (Some(0), 0));
}

/// Three old pods and one new one do the work of four.
fn pooled(pool: Pool) -> Fixture {
    let mut fixture = Fixture::at(None, Side::Stable, four_pods("v1"), "v2");
    (fixture.now.service, fixture.now.pool) = (None, Some(pool));
    (fixture.now.stable.wanted, fixture.now.stable.ready) = (3, 3);
    (fixture.now.candidate.wanted, fixture.now.candidate.ready) = (1, 1);
    fixture.monitor.set_full_size(Some(4));
    fixture.monitor.accept(fixture.now.clone());
    fixture
}

#[test]
fn a_pool_gives_up_an_old_pod_only_for_a_new_one_that_is_ready() {
    let asked = || pooled(Pool::Endpoints).allows(|now| now.candidate.wanted = 2);
    asked().reports(Breach::Dip { left: 3, needed: 4 }, |now| now.stable.wanted = 2);
    asked()
        .allows(|now| now.candidate.ready = 2)
        .allows(|now| now.stable.wanted = 2);
}

#[test]
fn a_candidate_leaves_a_pool_only_once_the_stable_side_is_whole() {
    let dip = || Breach::Dip { left: 3, needed: 4 };
    pooled(Pool::Endpoints).reports(dip(), |now| (now.pool, now.service) = (None, Some(Side::Stable)));
    pooled(Pool::Workers).reports(dip(), |now| now.candidate.wanted = 0);
    let whole = |pool| pooled(pool).allows(|now| now.stable = four_pods("v1"));
    whole(Pool::Workers).allows(|now| now.candidate.wanted = 0);
    whole(Pool::Endpoints).reports(UNDER_TRAFFIC, |now| now.candidate.wanted = 0);
}
