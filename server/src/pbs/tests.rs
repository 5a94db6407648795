use serde_json::json;

use super::*;
use crate::{
    error::Cause,
    ids::Upid,
    pve::{
        methods::{Class, Class::*, Reach, Request, find},
        secrets,
    },
};

/// From `VERB /path name=value ...`, in which `S` is short for `/admin/datastore/main`.
fn known(request: &str) -> Request {
    let request = request.replace(" S/", " /admin/datastore/main/");
    let mut words = request.split(' ');
    let (verb, path) = (words.next().unwrap(), words.next().unwrap());
    let endpoint = path.split('/').skip(1).fold(Endpoint::default().on_backup_server("pbs"), Endpoint::join);
    let params = words.filter_map(|word| word.split_once('='));
    find(verb, &params.fold(endpoint, |endpoint, (name, value)| endpoint.with(name, value))).expect(&request)
}

#[test]
fn each_row_is_alone_on_its_path_and_has_an_operation_if_it_writes() {
    for method in methods() {
        let (name, path) = ((method.verb, method.path), Vec::from_iter(method.path.split('/').skip(1)));
        let fits = |other: &&Method| other.verb == method.verb && other.placeholders_in(&path).is_some();
        assert_eq!(methods().iter().filter(fits).count(), 1, "{name:?}");
        assert_eq!(method.operation.is_some(), !matches!(method.class, Read | Never), "{name:?}");
        assert!(method.class != Read || method.verb == "GET", "{name:?}");
        for secret in method.secret_params() {
            assert_ne!(secrets::logged(secret, &json!("s3cret")), "s3cret", "{name:?}");
        }
    }
}

#[test]
fn whatever_can_remove_a_backup_is_destructive() {
    let rows: [(&str, Class); 27] = [
        ("GET S/snapshots", Read),
        ("GET S/catalog", Write),
        ("GET S/download-decoded", Never),
        ("GET /tape/media/destroy", Destructive),
        ("DELETE S/snapshots", Destructive),
        ("POST S/gc", Destructive),
        ("POST S/prune keep-last=1", Destructive),
        ("POST S/prune keep-last=1 dry-run=1", Write),
        ("POST S/prune keep-last=1 dry-run=false", Destructive),
        ("POST S/prune-datastore dry-run=1 dry-run=0", Destructive),
        ("PUT S/protected protected=1", Write),
        ("PUT S/protected protected=off", Destructive),
        ("POST /admin/prune/p/run", Destructive),
        ("POST /admin/sync/s/run", Write),
        ("POST /admin/sync/s/run remove-vanished=1", Destructive),
        ("POST /config/sync id=s", Write),
        ("POST /config/sync id=s remove-vanished=yes", Destructive),
        ("POST /config/prune id=p", Destructive),
        ("PUT /config/prune/p disable=1 comment=x", Write),
        ("PUT /config/prune/p disable=0", Destructive),
        ("PUT /config/prune/p delete=comment delete=disable", Destructive),
        ("PUT /config/prune/p keep-daily=1", Destructive),
        ("PUT /config/datastore/main delete=maintenance-mode", Write),
        ("PUT /config/datastore/main gc-schedule=daily", Destructive),
        ("PUT /config/remote/far comment=x", Write),
        ("PUT /config/remote/far host=other", Destructive),
        ("DELETE /config/datastore/main", Destructive),
    ];
    for (request, class) in rows {
        assert_eq!(known(request).class(), class, "{request}");
    }
}

#[test]
fn a_group_reaches_the_guest_of_its_id() -> crate::error::Result<()> {
    let guest = vec![Reach::Guest("100".parse()?)];
    let stop = |task| {
        format!("DELETE /nodes/localhost/tasks/UPID:b:00000410:0005321B:0000000A:6B35DCCD:{task}:a@pbs:")
    };
    for (request, reach) in [
        ("DELETE S/groups backup-type=vm backup-id=100", guest.clone()),
        ("DELETE S/groups backup-type=host backup-id=100", vec![]),
        ("DELETE S/groups backup-type=host backup-type=ct backup-id=100", guest.clone()),
        ("DELETE S/groups backup-type=vm backup-id=web", vec![Reach::Unknown]),
        ("POST S/prune backup-type=vm backup-id=100 dry-run=1", vec![]),
        ("POST S/prune-datastore keep-last=1", vec![Reach::Unknown]),
        (&stop(r"backup:my\x2dstore\x3avm-100"), guest.clone()),
        (&stop(r"reader:main\x3act-100-6B35DCCD"), guest),
        (&stop("garbage_collection:100"), vec![]),
    ] {
        assert_eq!(known(request).reach(), reach, "{request}");
    }
    Ok(())
}

#[test]
fn a_task_id_keeps_its_escapes() -> crate::error::Result<()> {
    let text = r"UPID:b:00000410:0005321B:0000000A:6B35DCCD:verificationjob:main\x3av\x2dmain:a@pbs!tk:";
    let upid: Upid = text.parse()?;
    assert_eq!(
        (upid.to_string(), upid.is_of_backup_server(), upid.began()[0]),
        (text.into(), true, 0x6B35_DCCD)
    );
    assert!(Endpoint::default().join(&upid).encoded_path()?.contains("main%5Cx3av%5Cx2dmain"));
    Ok(())
}

#[test]
fn a_refusal_has_a_cause_and_advice() {
    let missing_disk =
        r#"unable to open chunk store at "/x/.chunks" - No such file or directory (os error 2)"#;
    for (text, cause, advised) in [
        ("ENOENT: No such file or directory", Some(Cause::Missing), "`ns`"),
        (
            "datastore 'a' is unavailable: offline maintenance mode: ",
            Some(Cause::Maintenance),
            "maintenance-mode",
        ),
        (missing_disk, Some(Cause::StoreBroken), "not mounted"),
        (
            "permission check failed - missing Datastore.Modify|Datastore.Prune on /datastore/a",
            None,
            "acl update /datastore/a DatastoreAdmin --auth-id 'me@pbs!t'",
        ),
        ("missing permissions 'Sys.Modify' on '/system/tasks'", None, "lacks Sys.Modify on /system/tasks"),
        ("task access not allowed", None, "token-recipe"),
    ] {
        assert_eq!(cause_of(text), cause, "{text}");
        let advice = advice(400, cause, text, "me@pbs!t").unwrap_or_default();
        assert!(advice.contains(advised), "{advice}");
    }
}
