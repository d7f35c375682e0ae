use fastrand::Rng;

use super::*;

const BUDGET: f64 = 0.01;

/// Sends candidates, each with its chance of being wrong. Returns the hits.
fn run(
    calibration: &mut Calibration,
    random: &mut Rng,
    count: usize,
    candidate: impl Fn(&mut Rng) -> (Ground, f64),
) -> Checks {
    let mut hits = Checks::default();
    for _ in 0..count {
        let (ground, risk) = candidate(random);
        let is_wrong = random.f64() < risk;
        if calibration.rule(ground, BUDGET, random.f64()) == Ruling::Serve {
            hits.all += 1.0;
            hits.wrong += f64::from(is_wrong);
        } else {
            calibration.learn(ground, BUDGET, is_wrong);
        }
    }
    hits
}

fn at(level: usize) -> Ground {
    Ground::Agreement { level }
}

#[test]
fn the_bound_is_wilsons() {
    // The root p of (p - 0.05)² = 1.28² p (1 - p) / 100.
    let (all, wrong) = (100.0, 5.0);
    assert!((Checks { all, wrong }.bound() - 0.0859).abs() < 1e-4);
}

#[test]
fn hits_come_from_the_levels_that_keep_within_the_budget() {
    for seed in 0..5 {
        let random = &mut Rng::with_seed(seed);
        let hits = run(&mut Calibration::default(), random, 10_000, |random| {
            let level = random.usize(..LEVELS);
            (at(level), 0.3 * 0.8_f64.powi(level as i32))
        });
        assert!(hits.all > 4000.0, "{seed}: {}", hits.all);
        assert!(hits.wrong <= hits.all * BUDGET, "{seed}: {}", hits.wrong);
    }
}

#[test]
fn nothing_is_served_where_agreement_means_little() {
    let random = &mut Rng::with_seed(1);
    let candidate = |random: &mut Rng| (at(random.usize(..LEVELS)), 0.05);
    let hits = run(&mut Calibration::default(), random, 10_000, candidate);
    assert_eq!(hits.all, 0.0);
}

#[test]
fn a_level_below_all_that_were_checked_is_not_served() {
    let (calibration, random) = (&mut Calibration::default(), &mut Rng::with_seed(1));
    assert!(run(calibration, random, 1000, |_| (at(30), 0.0)).all > 700.0);
    assert!(calibration.bars(at(5), BUDGET));
}

#[test]
fn a_long_clean_record_does_not_hide_a_shift_and_trust_comes_back() {
    for ground in [at(30), Ground::Verifier, Ground::Judge] {
        let (calibration, random) = (&mut Calibration::default(), &mut Rng::with_seed(1));
        run(calibration, random, 60_000, |_| (ground, 0.0));
        assert!(run(calibration, random, 200, |_| (ground, 1.0)).wrong <= 30.0);
        assert!(calibration.bars(ground, BUDGET));
        assert!(run(calibration, random, 20_000, |_| (ground, 0.0)).all > 5000.0);
    }
}

#[test]
fn the_verifier_serves_at_once_and_stops_when_it_is_shown_wrong() {
    let (calibration, random) = (&mut Calibration::default(), &mut Rng::with_seed(1));
    let hits = run(calibration, random, 1000, |_| (Ground::Verifier, 1.0));
    assert!((1.0..=4.0).contains(&hits.all), "{}", hits.all);
}
