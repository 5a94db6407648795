use serde_json::json;

use crate::client::{Pve, column};

const LEVELS: [&str; 4] = ["/cluster", "/nodes/pve2", "/nodes/pve1/qemu/102", "/nodes/pve1/lxc/202"];

#[test]
fn a_new_rule_lands_first_and_is_off_unless_enabled() {
    let pve = Pve::homelab();
    for level in LEVELS {
        let rules = format!("{level}/firewall/rules");
        let before = pve.ok(&format!("GET {rules}"));
        pve.ok(&format!("POST {rules} type=in action=DROP proto=tcp dport=22 pos=2"));
        let first = pve.ok(&format!("GET {rules}/0"));
        assert_eq!(json!([first["action"], first["dport"], first["enable"]]), json!(["DROP", "22", 0]));
        pve.ok(&format!("DELETE {rules}/0"));
        assert_eq!(pve.ok(&format!("GET {rules}")), before);
    }
}

#[test]
fn a_move_counts_in_the_old_list_and_ignores_other_fields() {
    let pve = Pve::homelab();
    pve.ok("PUT /cluster/firewall/rules/0 moveto=2 action=DROP");
    let rules = pve.ok("GET /cluster/firewall/rules");
    assert_eq!(column(&rules, "macro"), json!(["SSH", null, "Ping"]));
    assert_eq!(column(&rules, "action"), json!(["ACCEPT", "ACCEPT", "ACCEPT"]));
}

#[test]
fn a_digest_serves_until_the_list_changes() {
    let pve = Pve::homelab();
    let rule = pve.ok("GET /cluster/firewall/rules/0");
    let delete = format!("DELETE /cluster/firewall/rules/0 digest={}", rule["digest"]);
    pve.ok(&delete);
    pve.refused(&delete, 500, "detected modified configuration");
    pve.refused("DELETE /cluster/firewall/rules/2", 500, "no rule at position 2");
    assert_eq!(column(&pve.ok("GET /cluster/firewall/rules"), "macro"), json!(["SSH", "Ping"]));
}

#[test]
fn fields_that_do_not_fit_together_are_refused() {
    let pve = Pve::homelab();
    for (fields, problem) in [
        ("type=in action=ALLOW", "unknown action 'ALLOW'"),
        ("type=in action=DROP dport=22", "'dport' requires this property"),
        ("type=in action=DROP proto=gre dport=22", "does not support ports"),
        ("type=in action=DROP macro=Teapot", "unknown macro 'Teapot'"),
        ("type=in action=DROP source=+office", "no such ipset 'office'"),
        ("type=forward action=DROP", "invalid rule type 'forward'"),
    ] {
        pve.refused(&format!("POST /nodes/pve1/qemu/102/firewall/rules {fields}"), 400, problem);
    }
    assert_eq!(pve.ok("GET /nodes/pve1/qemu/102/firewall/rules"), json!([]));
}

#[test]
fn an_option_is_absent_until_it_is_set() {
    let pve = Pve::with("firewall.options = { enable = 1 }");
    for level in LEVELS {
        let options = format!("{level}/firewall/options");
        pve.ok(&format!("PUT {options} delete=enable"));
        assert_eq!(pve.ok(&format!("GET {options}")).get("enable"), None);
        pve.ok(&format!("PUT {options} enable=1"));
        assert_eq!(pve.ok(&format!("GET {options}"))["enable"], 1);
    }
}

#[test]
fn a_set_holds_clean_networks_and_goes_only_when_empty_or_forced() {
    let pve = Pve::homelab();
    pve.ok("POST /cluster/firewall/ipset name=Admins");
    pve.ok("POST /cluster/firewall/ipset/admins cidr=10.0.0.7/24");
    pve.ok("POST /cluster/firewall/ipset/admins cidr=10.0.0.9/32 nomatch=1");
    pve.refused("POST /cluster/firewall/ipset/admins cidr=10.0.0.0/24", 400, "already exists");
    assert_eq!(
        column(&pve.ok("GET /cluster/firewall/ipset/admins"), "cidr"),
        json!(["10.0.0.0/24", "10.0.0.9"])
    );
    pve.ok("POST /nodes/pve1/qemu/102/firewall/rules type=in action=ACCEPT source=+dc/admins");
    pve.refused("DELETE /cluster/firewall/ipset/admins", 500, "IPSet 'admins' is not empty");
    pve.ok("DELETE /cluster/firewall/ipset/admins force=1");
    assert_eq!(pve.ok("GET /cluster/firewall/refs"), json!([]));
}

#[test]
fn rules_follow_a_security_group_that_is_renamed() {
    let pve = Pve::homelab();
    pve.ok("POST /cluster/firewall/groups group=web");
    for level in LEVELS {
        pve.ok(&format!("POST {level}/firewall/rules type=group action=web"));
    }
    pve.ok("POST /cluster/firewall/groups group=www rename=web");
    for level in LEVELS {
        assert_eq!(pve.ok(&format!("GET {level}/firewall/rules/0"))["action"], "www", "{level}");
    }
}
