use serde_json::json;

use crate::{assert_only_read, run, serve};

#[tokio::test]
async fn a_statement_prints_a_table_json_or_csv() {
    let pve =
        serve("homelab", r#"qemu.100.config.description = "=cmd|' /C calc'!A0;@SUM(1), \"x\"\u001b""#).await;
    let sql = r#""SELECT vmid, name, lock FROM guests WHERE pool = 'prod'""#;
    let table = run(&pve.env(), &format!("query {sql}")).await.exits(0);
    assert_eq!(
        (table.out.as_str(), table.err.as_str()),
        ("vmid  name  lock\n100   web   -\n101   db    -\n", "")
    );
    let result = run(&pve.env(), &format!("query --json {sql}")).await.exits(0).json();
    assert_eq!(result["rows"], json!([[100, "web", null], [101, "db", null]]));
    assert_eq!(
        run(&pve.env(), &format!("query --csv {sql}")).await.exits(0).out,
        "vmid,name,lock\n100,web,\n101,db,\n"
    );

    let notes = r#"query --csv "SELECT value AS '+1', -5 AS n FROM guest_config WHERE vmid = 100 AND key = 'description'""#;
    assert_eq!(
        run(&pve.env(), notes).await.exits(0).out,
        "'+1,n\n\"'=cmd|' /C calc'!A0;'@SUM(1), \"\"x\"\"\\u{1b}\",-5\n"
    );

    let gaps = run(&pve.env(), "query --csv 'SELECT ip FROM addresses WHERE vmid = 104'").await.exits(0);
    assert_eq!(gaps.out, "ip\n");
    gaps.says("warning: not read for addresses: guest 104. It has no guest agent");
    run(&pve.env(), "query").await.exits(0).says("nics vmid, guest, key, mac");
    run(&pve.env(), "query 'SELECT * FROM vms'").await.exits(1).says("no such table: vms");
    run(&pve.env(), "query --csv --json 'SELECT 1'").await.exits(2);
    assert_only_read(&pve);
}
