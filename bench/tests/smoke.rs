//! Runs every scenario briefly, so that the suite keeps working. It judges no timing.

#[test]
fn every_scenario_runs_and_every_record_arrives() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_fanlog-bench"));
    let output = command.args(["--smoke", "--json", "samples.json"]).current_dir(&dir).output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let samples: serde_json::Value =
        serde_json::from_slice(&std::fs::read(dir.path().join("samples.json"))?)?;
    let tables = String::from_utf8(output.stdout)?;
    assert_eq!(samples["scenarios"].as_array().map(Vec::len), Some(tables.matches("### ").count()));
    assert!(tables.contains("| fanlog, synced |") && !tables.contains("| - |"), "{tables}");
    Ok(())
}
