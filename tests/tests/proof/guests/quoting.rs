//! Text stays text, in this machine's own `sh`.

use std::process::Command;

use proptest::{collection::vec, prelude::*, sample::select};
use proxmox_mcp::engine::Argv;
use proxmox_mcp_tests::seeded;

/// Each would change the arguments if a shell or `printf` read it, and would do nothing worse.
#[rustfmt::skip]
const SYNTAX: &[&str] = &[
    "'", "\"", "\\", "\\n", "\\c", "\\0101", "%s", "%", " ", "\t", "\n", "\r", "\u{1}", "\u{7f}", "\u{a0}", "#", "~", "*",
    "?", "[a-z]", "{a,b}", "!", "^", "=", "-n", "--", "$", "$0", "${x:-y}", "$(echo x)", "`echo x`", "$((1))", "$'\\n'",
    ";echo x", "&&", "|", "(", ")", "<<", ">&2", "x", "é", "日本", "🙂",
];

fn words() -> impl Strategy<Value = Vec<String>> {
    let piece = prop_oneof![4 => select(SYNTAX).prop_map(String::from), 1 => "[^\\x00/]"];
    vec(vec(piece, 0..8).prop_map(|pieces| pieces.concat()), 1..5)
}

/// What sshd does with a command line.
fn through_sh(argv: &Argv) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a"), "for a wildcard to match").unwrap();
    let mut sh = Command::new("/bin/sh");
    sh.env_clear().current_dir(&folder).arg("-c").arg(argv.line().unwrap()).output().unwrap().stdout
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn every_argument_reaches_the_script_as_it_was(words in words()) {
        let expected: Vec<u8> = words.iter().flat_map(|word| word.bytes().chain([0])).collect();
        let argv = Argv::script(r#"printf '%s\000' "$@""#, words);
        prop_assert_eq!(&through_sh(&argv), &expected);

        let in_ascii = argv.in_ascii();
        prop_assert!(in_ascii.line().unwrap().is_ascii());
        prop_assert_eq!(&through_sh(&in_ascii), &expected);
    }
}
