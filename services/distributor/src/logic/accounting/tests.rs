use super::*;

const TODAY: Day = Day(20_000);

fn at(millis: u64) -> Moment {
    Moment::default() + Duration::from_millis(millis)
}

fn add(accounting: &mut Accounting, day: Day, owner: &str, kind: &str, seconds: f64) {
    let one = Totals {
        jobs: 1,
        ..Totals::default()
    };
    accounting.add(
        (at(0), day),
        &owner.parse().unwrap(),
        &kind.into(),
        one,
        seconds,
    );
}

fn written(accounting: &mut Accounting, millis: u64) -> Vec<UsagePage> {
    let mut out = Actions::new();
    accounting.flush(at(millis), false, &mut out);
    let page = |action| match action {
        Action::SaveUsage(page) => *page,
        other => panic!("{other:?}"),
    };
    out.into_iter().map(page).collect()
}

#[test]
fn short_attempts_share_a_write_a_long_one_waits_for_none_and_a_failed_write_is_repeated() {
    let mut accounting = Accounting::new(Epoch(1), u64::MAX);
    add(&mut accounting, TODAY, "ada", "x", 0.001);
    assert_eq!(written(&mut accounting, 49), []);
    let id = written(&mut accounting, 50)[0].id;
    add(&mut accounting, TODAY, "ada", "x", 1.0);
    assert_eq!(written(&mut accounting, 50), [], "a write is under way");
    accounting.on_saved(at(50), id, Ok(()));
    assert_eq!(written(&mut accounting, 50)[0].rows[0].2.jobs, 2);
    accounting.on_saved(at(50), id, Err(Failed));
    assert_eq!(written(&mut accounting, 50)[0].rows[0].2.jobs, 2);
    accounting.on_saved(at(50), id, Ok(()));
    // The write that failed may have landed after all.
    accounting.review((at(50), TODAY), &mut Actions::new());
    assert_eq!(written(&mut accounting, 50)[0].rows[0].2.jobs, 2);
}

#[test]
fn endless_kinds_and_owners_take_bounded_room_and_all_are_counted() {
    let mut accounting = Accounting::new(Epoch(1), u64::MAX);
    (0..5000).for_each(|n| add(&mut accounting, TODAY, "flood", &format!("k{n}"), 1.0));
    add(&mut accounting, TODAY, "ada", "own", 1.0);
    (0..5000).for_each(|n| add(&mut accounting, TODAY, &format!("o{n}"), "x", 1.0));
    let rows: Vec<_> = (written(&mut accounting, 0).into_iter())
        .flat_map(|page| page.rows)
        .collect();
    assert_eq!(rows.len(), MAX_ROWS + 1);
    assert_eq!(rows.iter().map(|row| row.2.jobs).sum::<u64>(), 10_001);
    assert!(rows.iter().any(|row| &*row.1 == "own"));
}

#[test]
fn a_day_is_kept_for_400_days_or_while_there_is_room() {
    let forgotten = |max_bytes| {
        let (mut accounting, mut out) = (Accounting::new(Epoch(1), max_bytes), Actions::new());
        for age in [401, 400, 1, 0] {
            add(&mut accounting, Day(TODAY.0 - age), "ada", "x", 1.0);
        }
        accounting.review((at(0), TODAY), &mut out);
        let age = |action| match action {
            Action::ForgetUsage(day) => TODAY.0 - day.0,
            other => panic!("{other:?}"),
        };
        out.into_iter().map(age).collect::<Vec<_>>()
    };
    assert_eq!(forgotten(u64::MAX), [401]);
    assert_eq!(forgotten(300), [401, 400]);
    assert_eq!(forgotten(0), [401, 400, 1]);
    assert_eq!(TODAY.date(), "2024-10-04");
}
