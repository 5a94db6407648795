use serde_json::{Value, json};

use crate::client::{Pve, column, row};

fn members(pve: &Pve, pool: &str) -> Value {
    column(&pve.ok(&format!("GET /pools poolid={pool}"))[0]["members"], "id")
}

#[test]
fn a_pool_is_filled_emptied_and_deleted() {
    let pve = Pve::homelab();
    pve.ok("POST /pools poolid=lab/new comment=Trials");
    pve.ok("PUT /pools poolid=lab/new vms=104,201 storage=nas");
    assert_eq!(members(&pve, "lab/new"), json!(["qemu/104", "lxc/201", "storage/pve1/nas"]));
    assert_eq!(row(&pve.ok("GET /cluster/resources type=vm"), "vmid", 201)["pool"], "lab/new");

    pve.refused("DELETE /pools poolid=lab/new", 500, "is not empty (contains VM 104)");
    pve.ok("PUT /pools poolid=lab/new vms=104,201 storage=nas delete=1");
    pve.ok("DELETE /pools poolid=lab/new");
    pve.refused("GET /pools poolid=lab/new", 500, "does not exist");
}

#[test]
fn one_bad_member_spoils_the_whole_update() {
    let pve = Pve::homelab();
    pve.refused("PUT /pools poolid=spare vms=104,100", 500, "VM 100 belongs already to pool 'prod'");
    assert_eq!(members(&pve, "spare"), json!([]));

    pve.ok("PUT /pools poolid=spare vms=104,100 allow-move=1");
    assert_eq!(members(&pve, "spare"), json!(["qemu/100", "qemu/104"]));
    assert_eq!(members(&pve, "prod"), json!(["qemu/101"]));
}

#[test]
fn a_nested_pool_needs_its_parent_and_the_query_form() {
    let pve = Pve::homelab();
    pve.refused("POST /pools poolid=none/child", 500, "parent 'none'");
    pve.refused("DELETE /pools/lab", 500, "contains pool 'lab/dev'");
    assert_eq!(pve.send("GET /pools/lab%2Fdev").0, 501);
}

#[test]
fn the_list_holds_only_pools_that_the_token_may_audit() {
    let pve = Pve::with(r#"login.grants."/pool/lab" = ["PVEPoolUser"]"#);
    assert_eq!(column(&pve.ok("GET /pools"), "poolid"), json!(["lab", "lab/dev"]));
    pve.refused("POST /pools poolid=lab/mine", 403, "(/pool/lab/mine, Pool.Allocate)");
}
