//! What holds for every config file: a write reads back, and its inverse restores the cluster.

use serde_json::{Value, json};

use crate::client::{Pve, VERSIONS};

/// An LDAP realm, a VNet, an IP set and a security group, for the entries that live inside or refer to one.
const PARENTS: &str = r#"
    realms.office = { type = "ldap", server1 = "ldap.example", base_dn = "dc=example", user_attr = "uid" }
    firewall = { ipsets.admins = {}, groups.web = {} }
    qemu.102.firewall.ipsets.admins = {}
"#;

/// A line each: where a new entry is posted | its parameters | the entry's path | what its update must repeat
/// | a key | a new value for that key.
const ENTRIES: &str = "
    /access/users | userid=ann@pve comment=a | /access/users/ann@pve | | comment | b
    /access/users/ops@pve/token/new | comment=a | /access/users/ops@pve/token/new | | comment | b
    /access/groups | groupid=staff | /access/groups/staff | | comment | b
    /access/domains | realm=sso type=openid issuer-url=https://id.example client-id=a | /access/domains/sso | | client-id | b
    /cluster/jobs/realm-sync/job | realm=office schedule=daily | /cluster/jobs/realm-sync/job | | schedule | hourly
    /cluster/acme/plugins | id=dns type=dns api=cf | /cluster/acme/plugins/dns | | api | aws
    /cluster/metrics/server/new | type=graphite server=a.example port=2003 | /cluster/metrics/server/new | port=2003 | server | b.example
    /cluster/mapping/dir | id=share map=node=pve1,path=/srv | /cluster/mapping/dir/share | map=node=pve1,path=/srv | description | b
    /cluster/mapping/pci | id=gpu map=node=pve1,path=0000:01:00.0,id=10de:1234 | /cluster/mapping/pci/gpu | map=node=pve1,path=0000:01:00.0,id=10de:1234 | description | b
    /cluster/mapping/usb | id=key map=node=pve1,id=1234:5678 | /cluster/mapping/usb/key | map=node=pve1,id=1234:5678 | description | b
    /cluster/notifications/endpoints/gotify | name=to server=a token=t | /cluster/notifications/endpoints/gotify/to | | server | b
    /cluster/notifications/endpoints/sendmail | name=to mailto=a@example.com | /cluster/notifications/endpoints/sendmail/to | | author | b
    /cluster/notifications/endpoints/smtp | name=to server=a from-address=a mailto=a | /cluster/notifications/endpoints/smtp/to | | server | b
    /cluster/notifications/endpoints/webhook | name=to url=a method=post | /cluster/notifications/endpoints/webhook/to | | method | put
    /cluster/notifications/matchers | name=all target=mail-to-root | /cluster/notifications/matchers/all | | mode | any
    /cluster/sdn/zones | zone=new type=vlan bridge=vmbr0 | /cluster/sdn/zones/new | | bridge | vmbr1
    /cluster/sdn/vnets | vnet=new zone=lab tag=30 | /cluster/sdn/vnets/new | | alias | b
    /cluster/sdn/vnets/labnet/subnets | subnet=10.1.0.0/24 type=subnet | /cluster/sdn/vnets/labnet/subnets/lab-10.1.0.0-24 | | gateway | 10.1.0.1
    /cluster/sdn/controllers | controller=new type=evpn asn=65000 peers=10.0.0.1 | /cluster/sdn/controllers/new | | peers | 10.0.0.2
    /cluster/sdn/ipams | ipam=new type=netbox url=a token=t | /cluster/sdn/ipams/new | | url | b
    /cluster/sdn/dns | dns=new type=powerdns url=a key=k | /cluster/sdn/dns/new | | url | b
    /cluster/sdn/vnets/labnet/firewall/rules | type=forward action=DROP | /cluster/sdn/vnets/labnet/firewall/rules/0 | | action | ACCEPT
    /cluster/firewall/aliases | name=gw cidr=10.0.0.1 | /cluster/firewall/aliases/gw | | cidr | 10.0.0.2
    /cluster/firewall/ipset/admins | cidr=10.0.0.0/24 | /cluster/firewall/ipset/admins/10.0.0.0/24 | | comment | b
    /cluster/firewall/groups/web | type=in action=DROP source=+dc/admins | /cluster/firewall/groups/web/0 | | action | ACCEPT
    /nodes/pve1/lxc/202/firewall/aliases | name=gw cidr=10.0.0.1 | /nodes/pve1/lxc/202/firewall/aliases/gw | | cidr | fd00::1
    /nodes/pve1/qemu/102/firewall/ipset/admins | cidr=10.0.0.9 | /nodes/pve1/qemu/102/firewall/ipset/admins/10.0.0.9 | | comment | b
    /nodes/pve1/network | iface=vmbr7 type=bridge | /nodes/pve1/network/vmbr7 | type=bridge | cidr | 10.7.0.1/24
    /cluster/backup | id=weekly schedule=weekly all=1 | /cluster/backup/weekly | | schedule | daily
    /storage | storage=files type=dir path=/srv | /storage/files | | content | iso
";

/// A line each: the path | what its update must repeat | a key | a new value for that key.
const SETTINGS: &str = "
    /cluster/options | | keyboard | de
    /cluster/replication/101-0 | | schedule | */5
    /nodes/pve1/dns | dns1=192.0.2.1 | search | lab.example
    /nodes/pve1/time | | timezone | Europe/Vienna
";

fn lines<const N: usize>(table: &str) -> impl Iterator<Item = [&str; N]> {
    table.trim().lines().map(|line| line.split('|').map(str::trim).collect::<Vec<_>>().try_into().unwrap())
}

fn without_clock(pve: &Pve) -> Value {
    let mut state = pve.state();
    state["now"].take();
    state
}

#[test]
fn an_entry_reads_back_and_leaves_nothing_once_deleted() {
    for version in VERSIONS {
        let pve = Pve::on(version, PARENTS);
        let before = without_clock(&pve);
        for [list, params, entry, repeated, key, value] in lines::<6>(ENTRIES) {
            pve.ok(&format!("POST {list} {params}"));
            assert_ne!(pve.ok(&format!("GET {entry}"))[key], value, "{entry}");
            pve.ok(&format!("PUT {entry} {repeated} {key}={value}"));
            assert_eq!(pve.ok(&format!("GET {entry}"))[key], value, "{entry}");
            pve.ok(&format!("DELETE {entry}"));
            assert_ne!(pve.send(&format!("GET {entry}")).0, 200, "{entry}");
            assert!(without_clock(&pve) == before, "{entry} left a trace");
        }
        assert_eq!(pve.lost(), [""; 0]);
    }
}

#[test]
fn a_setting_reads_back_and_its_old_value_restores_the_cluster() {
    let pve = Pve::homelab();
    let before = without_clock(&pve);
    for [path, repeated, key, value] in lines::<4>(SETTINGS) {
        let old = pve.ok(&format!("GET {path}"))[key].take();
        pve.ok(&format!("PUT {path} {repeated} {key}={value}"));
        assert_eq!(pve.ok(&format!("GET {path}"))[key], value, "{path}");
        pve.ok(&format!("PUT {path} {repeated} {key}={old}"));
        assert!(without_clock(&pve) == before, "{path} left a trace");
    }
}

#[test]
fn an_auditor_changes_nothing() {
    let pve = Pve::with(&format!("login.grants.'/' = ['PVEAuditor']\n{PARENTS}"));
    for [list, params, ..] in lines::<6>(ENTRIES) {
        pve.refused(&format!("POST {list} {params}"), 403, "Permission check failed");
    }
    for [path, repeated, key, value] in lines::<4>(SETTINGS) {
        pve.refused(&format!("PUT {path} {repeated} {key}={value}"), 403, "Permission check failed");
    }
    assert_eq!(pve.take_journal().effects, []);
}

#[test]
fn an_update_minds_the_digest_and_the_entry_s_type() {
    let pve = Pve::homelab();
    let digest = pve.ok("GET /cluster/sdn/zones/lab")["digest"].take();
    pve.ok(&format!("PUT /cluster/sdn/zones/lab mtu=1400 digest={digest}"));
    for (params, problem) in [
        (format!("mtu=1300 digest={digest}"), "detected modified configuration"),
        ("peers=10.0.0.1".into(), "unexpected property 'peers'"),
        ("delete=bridge".into(), "unable to delete required option 'bridge'"),
        ("delete=colour".into(), "no such option 'colour'"),
        ("delete=mtu mtu=1300".into(), "cannot set and delete property 'mtu'"),
    ] {
        let problem = format!("update sdn zone object failed: {problem}");
        pve.refused(&format!("PUT /cluster/sdn/zones/lab {params}"), 500, &problem);
    }
    assert_eq!(pve.ok("GET /cluster/sdn/zones/lab")["mtu"], 1400);
    pve.ok("PUT /cluster/sdn/zones/lab delete=mtu");
    assert_eq!(pve.ok("GET /cluster/sdn/zones/lab").get("mtu"), None);
}

#[test]
fn values_that_fit_the_schema_can_still_be_refused() {
    let pve = Pve::with(PARENTS);
    pve.ok("POST /cluster/mapping/dir id=share map=node=pve1,path=/srv");
    for (request, problem) in [
        ("PUT /cluster/mapping/dir/share description=b", "missing value for required option 'map'"),
        ("PUT /cluster/mapping/dir/share map=node=pve1,path=/a map=node=pve1,path=/b", "specified 2 times"),
        ("PUT /cluster/options next-id=lower=500,upper=200", "boundary rule broken"),
        ("PUT /storage/local content=none,iso", "unable to combine 'none'"),
        ("PUT /cluster/ha/rules/near-the-radio type=resource-affinity", "unexpected property 'type'"),
        ("POST /cluster/jobs/realm-sync/job realm=pve schedule=daily", "Only LDAP/AD realms"),
        ("POST /nodes/pve1/network iface=vmbr7 type=bridge bridge_ports=eno9", "unable to find bridge port"),
        ("POST /nodes/pve1/network iface=bond0 type=bond slaves=eno9", "wrong interface type on slave"),
    ] {
        pve.refused(request, 500, problem);
    }
}

#[test]
fn a_read_shows_what_proxmox_makes_of_a_write() {
    // The write | the read | where in its reply | the value there.
    const CASES: &str = r#"
        PUT /nodes/pve1/dns search=a.example dns3=192.0.2.3 | /nodes/pve1/dns | /dns1 | "192.0.2.3"
        PUT /nodes/pve1/config ballooning-target=70 delete=colour | /nodes/pve1/config | /ballooning-target | "70"
        PUT /access/domains/office tfa=type=oath | /access/domains | /0/tfa | "oath"
        POST /cluster/jobs/realm-sync/job realm=office schedule=daily | /cluster/jobs/realm-sync/job | /enabled | 1
        POST /nodes/pve1/network iface=vmbr0.5 type=vlan | /nodes/pve1/network/vmbr0.5 | /vlan-id | "5"
        POST /nodes/pve1/network iface=vmbr7 type=bridge | /nodes/pve1/network/vmbr7 | /bridge_ports | ""
        POST /cluster/firewall/rules type=in action=DROP source=+admins | /cluster/firewall/rules/0 | /errors | null
        DELETE /cluster/firewall/ipset/admins | /cluster/firewall/rules/0 | /errors/source | "no such ipset 'admins'"
    "#;
    let pve = Pve::with(PARENTS);
    for [write, path, pointer, value] in lines::<4>(CASES) {
        pve.ok(write);
        let read = pve.ok(&format!("GET {path}"));
        assert_eq!(read.pointer(pointer).unwrap_or(&Value::Null).to_string(), value, "{write}");
    }
}

#[test]
fn pve_admin_may_not_change_mappings() {
    let pve = Pve::with("login.grants.'/' = ['PVEAdmin']");
    pve.refused("POST /cluster/mapping/dir id=share map=node=pve1,path=/srv", 403, "Mapping.Modify");
}

#[test]
fn arrays_keep_their_items_and_secrets_never_come_back() {
    let pve = Pve::homelab();
    let hook = "/cluster/notifications/endpoints/webhook";
    pve.ok(&format!(
        "POST {hook} name=chat url=a method=post header=name=a,value=YQ header=name=b,value=Yg secret=name=key,value=c2VjcmV0"
    ));
    let target = pve.ok(&format!("GET {hook}/chat"));
    assert_eq!(target["header"], json!(["name=a,value=YQ", "name=b,value=Yg"]));
    assert_eq!(target["secret"], json!(["name=key"]));
    pve.ok("PUT /cluster/metrics/server/influx server=a.example port=8086 token=hunter2");
    assert_eq!(pve.ok("GET /cluster/metrics/server/influx").get("token"), None);
}

#[test]
fn notification_targets_share_their_names_and_stay_while_a_matcher_uses_them() {
    let pve = Pve::homelab();
    let at = "/cluster/notifications";
    pve.ok(&format!("POST {at}/endpoints/gotify name=phone server=a token=t"));
    pve.refused(&format!("POST {at}/matchers name=phone"), 400, "same name already exists");
    pve.refused(&format!("PUT {at}/matchers/default-matcher target=pager"), 404, "'pager' does not exist");
    pve.ok(&format!("PUT {at}/matchers/default-matcher target=phone"));
    pve.refused(&format!("DELETE {at}/endpoints/gotify/phone"), 400, "referenced by: default-matcher");
    assert_eq!(pve.ok(&format!("GET {at}/matchers"))[0]["origin"], "modified-builtin");
    pve.ok(&format!("DELETE {at}/matchers/default-matcher"));
    assert_eq!(pve.ok(&format!("GET {at}/matchers"))[0]["target"], json!(["mail-to-root"]));
    assert_eq!(
        crate::client::column(&pve.ok(&format!("GET {at}/targets")), "type"),
        json!(["gotify", "sendmail"])
    );
}
