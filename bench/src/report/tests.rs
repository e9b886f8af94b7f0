use super::target::Verdict;
use super::*;
use crate::figures::{Figures, SERVER_BUSY};

const X: &str = "x";

fn row(name: &str, values: &[f64], absence: Option<Absence>) -> Row {
    let rounds = values.iter().map(|&value| Figures::default().with(X, value)).collect();
    Row { name: name.into(), label: name.into(), absence, rounds }
}

fn table() -> Table {
    let mut table = Table::new("About.".into(), &[X], &[]);
    table.rows = vec![
        row("base", &[1.0, 4.0, 2.0], None),
        row(AGAIN, &[1.1, 3.6, 2.0], None),
        row("peer", &[3.0, 2.0, 4.0], None),
        row("absent", &[], Some(Absence::NotRun("it is not installed".into()))),
        row("broken", &[0.1], Some(Absence::Failed("a | b\n<c>".into()))),
    ];
    table
}

fn report(scenario: Scenario, table: Table) -> Report {
    Report::new(scenario, Machine::default(), false, Ok(table))
}

#[test]
fn a_busy_host_is_reported() {
    let mut report = report(Scenario::Backlog, table());
    report.stolen = Some(0.2);
    assert!(!markdown::section(&report).contains("The host"));
    report.stolen = Some(25.0);
    assert!(markdown::section(&report).contains("The host gave 25.0% of the cores' time"));
}

#[test]
fn a_ratio_compares_turns_of_the_same_round_and_has_the_noise_beside_it() {
    let section = markdown::section(&report(Scenario::Backlog, table()));
    for expected in [
        "|  | x | Ratio (noise 0.90–1.10) |",
        "| peer | 3.00 (2.00–4.00) | 2.00 (0.50–3.00) |",
        "| absent | not run | - |",
        "| broken | failed | - |",
        "**broken failed:** a \\| b \\<c>",
    ] {
        assert!(section.contains(expected), "{expected} is not in {section}");
    }
}

#[test]
fn a_target_is_judged_by_its_median() {
    let of = |peer| Target::new("", peer, X);
    for (target, verdict) in [
        (of("peer").over("base").at_most(2.0), Verdict::Met),
        (of("peer").over("base").below(2.0), Verdict::Missed),
        (of("peer").over("base").at_least(2.1), Verdict::Missed),
        (of("peer").over("base").plus(1.5, AGAIN).at_most(0.8), Verdict::Met),
        (of("peer").over("base").plus(1.5, AGAIN).at_most(0.79), Verdict::Missed),
        (of("peer").at_least(3.0), Verdict::Met),
        (of("peer").over("base").plus(1.0, "absent").at_most(9.0), Verdict::NotRun),
        (of("broken").over("base").at_most(9.0), Verdict::Failed),
    ] {
        let judged = target.judge(&table(), false);
        assert_eq!(judged.verdict, verdict, "{judged:?}");
    }
}

#[test]
fn it_says_for_whom_the_simulator_was_the_limit() {
    let mut table = table();
    table.rows[0].rounds = vec![Figures::default().with(SERVER_BUSY, 40.0)];
    table.rows[2].rounds = vec![Figures::default().with(SERVER_BUSY, 95.0)];
    let section = markdown::section(&report(Scenario::Backlog, table));
    assert!(section.ends_with("was the limit, for: peer.\n"), "{section}");
}

#[test]
fn a_later_run_replaces_only_its_own_scenarios_and_a_smoke_run_none() -> crate::Outcome {
    let dir = tempfile::tempdir()?;
    let save = |report| Folder::open(dir.path(), false)?.save(&report);
    let target = Target::new("The figure", "peer", X).at_most(2.5);
    save(report(Scenario::Idle, table().target(target)))?;
    save(report(Scenario::Backlog, table()))?;
    save(Report::new(Scenario::Backlog, Machine::default(), false, Err("no room".into())))?;

    let page = std::fs::read_to_string(dir.path().join("README.md"))?;
    let target = "| at most 2.5 | 3.00 (2.00–4.00) | 0.90–1.10 | **no** (1 of 3) |";
    assert!(page.contains(target) && page.contains("**Failed:** no room"), "{page}");
    assert!(dir.path().join("idle.svg").exists() && !dir.path().join("backlog.svg").exists());
    assert!(Folder::open(dir.path(), true).is_err());
    Ok(())
}

#[test]
fn a_folder_with_a_page_of_its_own_is_refused() -> crate::Outcome {
    let dir = tempfile::tempdir()?;
    std::fs::write(dir.path().join("README.md"), "# Mine")?;
    assert!(Folder::open(dir.path(), false).is_err());
    Ok(())
}
