//! Scripts whose expected output is that of dash with GNU programs, and the limits of the simulation.

use super::stream::Stream;
use super::{Facts, GuestOs, System, plain_words};

async fn run(script: &str) -> (u8, String, String) {
    let facts = Facts {
        hostname: "box".into(),
        system: System::Debian,
        now: 1_768_478_400,
        uptime: 90_000,
        memory: 1 << 30,
        disk_size: 8 << 30,
    };
    let running = GuestOs::default().enter(facts).start(["sh", "-c", script].map(String::from).into(), &[]);
    drop(running.stdin);
    let text = async |pipe| String::from_utf8(Stream::reading(pipe).read_up_to(usize::MAX).await).unwrap();
    let (stdout, stderr) = tokio::join!(text(running.stdout), text(running.stderr));
    (running.exit.await.unwrap(), stdout, stderr)
}

#[tokio::test]
async fn scripts_print_what_a_real_shell_prints() {
    for (script, expected) in [
        (r#"a='x  y'; printf '<%s>' $a "$a" '$a' \$a "" $none"#, "<x><y><x  y><$a><$a><>"),
        (r#"set -- 'a b' c; for w; do echo "$w"; done; shift; echo $# "$@""#, "a b\nc\n1 c\n"),
        ("p=/a/b.c; echo ${p%/*} ${p##*/} ${p#/} ${p%%.*} ${none:-d}", "/a b.c a/b.c /a/b d\n"),
        ("false && echo a || echo b; ! true; echo $?", "b\n1\n"),
        ("case ab in b*) echo 1 ;; x|a?) echo 2 ;; esac", "2\n"),
        ("f() { echo $1 >&2; }; f a 2>&1 | wc -c", "2\n"),
        ("x=$(echo a; exit 3); echo $? $x", "3 a\n"),
        ("sleep 9 & kill $!; wait $!; echo $?", "143\n"),
        ("trap 'echo end' EXIT; yes | head -n 2", "y\ny\nend\n"),
        (r"printf '%b' 'n\0303\0251\\'", r"né\"),
        (
            "cd /tmp; mkdir -p a/b; ln -s a/b l; echo 1 >l/f; echo 2 >>a/b/f; cat l/../b/f; echo a/b/*",
            "1\n2\na/b/f\n",
        ),
        ("seq 3 | while read -r n; do [ $n = 2 ] && continue; echo $n; done", "1\n3\n"),
    ] {
        assert_eq!(run(script).await, (0, expected.into(), String::new()), "{script}");
    }
}

#[tokio::test]
async fn everyday_commands_work() {
    let (status, stdout, stderr) =
        run("hostname && uptime && date && df -h && free -m && ls -la /etc && ps aux && uname -a").await;
    assert_eq!((status, stderr.as_str()), (0, ""));
    assert!(stdout.starts_with("box\n 12:00:00 up 1 days, 1:00,"), "{stdout}");
}

#[tokio::test]
async fn what_is_not_simulated_fails_and_says_so() {
    let deep = "(".repeat(10_000);
    for (script, expected) in [
        ("apt update", 127),
        ("ls -R", 127),
        ("echo $((1+1))", 2),
        ("cat <<E", 2),
        (&deep, 2),
        ("f() { f; }; f", 2),
    ] {
        let (status, stdout, stderr) = run(script).await;
        assert_eq!((status, stdout.as_str()), (expected, ""), "{script}");
        assert!(stderr.contains("fake-pve"), "{script}: {stderr}");
    }
}

#[test]
fn only_a_line_without_shell_effects_is_plain() {
    assert_eq!(plain_words(r#"pct 'a; b' "c"\$"#), Some(vec!["pct".into(), "a; b".into(), "c$".into()]));
    for line in ["a; b", "a $b", "a \"$(b)\"", "a >b", "a | b", "a *"] {
        assert_eq!(plain_words(line), None, "{line}");
    }
}
