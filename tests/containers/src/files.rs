//! `read_file`, `write_file`, `stat_path` and `list_directory`, on GNU and on BusyBox.

use serde_json::{Value, json};

use crate::lab::{BUSYBOX, Lab, SYSTEMD, VM, assert_error, in_every_guest};

fn at(name: &str) -> Value {
    json!({ "path": format!("/srv/t/{name}") })
}

fn holding(name: &str, content: &str) -> Value {
    json!({ "path": at(name)["path"], "content": content })
}

#[test]
fn awkward_names_stay_names() {
    let mut names =
        ["\nnew\nline\n", " blank ", "$(echo x)", "*", "-rf", ".hidden", "a\\nb%s", "q'\"uote", "né 日本 🙂"];
    names.sort_unstable();
    in_every_guest(|lab, server, vmid| {
        for name in names {
            server.call(vmid, "write_file", holding(&format!("new {name}/{name}"), name));
            server.call(vmid, "write_file", holding(&format!("all/{name}"), name));
            assert_eq!(server.call(vmid, "read_file", at(&format!("new {name}/{name}")))["content"], name);
            assert_eq!(server.call(vmid, "stat_path", at(&format!("all/{name}")))["size"], name.len());
        }
        assert_eq!(lab.inside("cat '/srv/t/all/né 日本 🙂' '/srv/t/all/$(echo x)'"), "né 日本 🙂$(echo x)");
        let listing = server.call(vmid, "list_directory", at("all"));
        let listed: Vec<_> =
            listing["entries"].as_array().unwrap().iter().map(|entry| &entry["name"]).collect();
        assert_eq!(listed, names);
    });
}

#[test]
fn kinds_links_and_mistakes_are_told_rightly() {
    in_every_guest(|lab, server, vmid| {
        lab.inside(
            "cd /srv/t; mkdir -p real/d; ln -s real link; cd real; mkfifo p; ln -s nowhere l; printf abc >f
             chown 1234:0 f; chmod 4750 f; TZ=UTC touch -t 202001010000 f",
        );
        let entries = server.call(vmid, "list_directory", at("link"))["entries"].take();
        assert!(entries.as_array().unwrap().iter().all(|entry| entry["name"] == entry["kind"]), "{entries}");
        assert_eq!(entries[1], json!({ "name": "f", "kind": "f", "size": 3, "mtime": 1_577_836_800 }));
        assert_eq!(entries[3]["name"], "p");
        assert_eq!(server.call(vmid, "list_directory", at("real/d"))["entries"], json!([]));

        assert_eq!(server.call(vmid, "stat_path", at("link"))["file_type"], "directory");
        let file = server.call(vmid, "stat_path", at("link/f"));
        assert_eq!(
            json!([
                file["file_type"],
                file["size"],
                file["owner"],
                file["group"],
                file["mode"],
                file["mtime"]
            ]),
            json!(["regular file", 3, "UNKNOWN", "root", "4750", 1_577_836_800])
        );
        for (tool, arguments, cause) in [
            ("stat_path", at("absent"), "No such file"),
            ("read_file", at("real/l"), "No such file"),
            ("read_file", at("real/p"), "not a regular file"),
            ("list_directory", at("real/f"), "not a directory"),
            ("write_file", holding("link", ""), "not a regular file"),
        ] {
            assert_error(&server.attempt(vmid, tool, arguments), "TOOL_ERROR", cause);
        }
    });
}

#[test]
fn large_binary_and_kernel_files_are_read_rightly() {
    let content: String = (0..10_000).map(|line| format!("{line} né 日本 🙂\r\n")).collect();
    in_every_guest(|lab, server, vmid| {
        server.call(vmid, "write_file", holding("large", &content));
        assert!(lab.inside("cat /srv/t/large") == content);
        let (mut read, mut offset) = (String::new(), json!(0));
        while !offset.is_null() {
            let mut page =
                server.call(vmid, "read_file", json!({ "path": "/srv/t/large", "offset": offset }));
            read += page["content"].as_str().unwrap();
            offset = page["next_offset"].take();
        }
        assert!(read == content);

        server.call(
            vmid,
            "write_file",
            json!({ "path": "/srv/t/bytes", "content": "AP+A", "encoding": "base64" }),
        );
        assert_eq!(lab.inside("od -An -tx1 /srv/t/bytes").trim(), "00 ff 80");
        let page = server.call(vmid, "read_file", at("bytes"));
        assert_eq!(json!([page["encoding"], page["content"]]), json!(["base64", "AP+A"]));
        assert_eq!(
            server.call(vmid, "read_file", json!({ "path": "/proc/sys/kernel/ostype" }))["content"],
            "Linux\n"
        );
    });
}

#[test]
fn a_write_keeps_mode_owner_and_links() {
    in_every_guest(|lab, server, vmid| {
        lab.inside(
            "cd /srv/t; echo old >real; chown 33:44 real; chmod 2750 real
             ln -s real near; ln -s /srv/t/near far; ln -s made dangling; ln -s loop loop",
        );
        server.call(vmid, "write_file", holding("far", "new"));
        server.call(vmid, "write_file", holding("dangling", ""));
        assert_error(&server.attempt(vmid, "write_file", holding("loop", "")), "TOOL_ERROR", "loop");
        assert_eq!(
            lab.inside("cd /srv/t; stat -c '%a %u %g %s' real made; readlink far; ls -A | wc -l; cat real"),
            "2750 33 44 3\n644 0 0 0\n/srv/t/near\n6\nnew"
        );
    });
}

#[test]
fn a_write_that_fails_halfway_leaves_the_old_file_and_nothing_else() {
    for image in [SYSTEMD, BUSYBOX] {
        let lab = Lab::start(image);
        lab.inside("mkdir -p /srv/t; echo old >/srv/t/file");
        // The input ends early, as when a connection is lost; then there is no room for it.
        for trouble in ["head -c 5000 | sh -c", "ulimit -f 8; sh -c"] {
            lab.inside(&format!(
                r#"sed -i 's/^.*ssh-ed25519/command="{trouble} \\"$SSH_ORIGINAL_COMMAND\\"" ssh-ed25519/' /root/.ssh/authorized_keys"#
            ));
            let mut server = lab.server(&[]);
            let reply = server.attempt(VM, "write_file", holding("file", &"x".repeat(200_000)));
            assert_error(&reply, "TOOL_ERROR", "Could not write");
            assert_eq!(lab.inside("cd /srv/t; ls -A; cat file"), "file\nold\n");
        }
    }
}
