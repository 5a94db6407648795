//! The programs that a simulated guest has. Any other, and any option that is not simulated, exits 127 and says so.

mod files;
mod packages;
mod system;
mod text;

use std::time::Duration;

use super::disk::{MAX_FILE_BYTES, System};
use super::shell::{Outcome, Shell};
use super::stream::Stream;

/// What a program printed, or why it failed.
type Printed = Result<Vec<u8>, Failure>;

enum Failure {
    Status { status: u8, stdout: String, stderr: String },
    NotSimulated,
}

impl Failure {
    fn silent(status: u8) -> Self {
        Self::Status { status, stdout: String::new(), stderr: String::new() }
    }

    fn saying(status: u8, stderr: String) -> Self {
        Self::Status { status, stdout: String::new(), stderr }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Program {
    /// Answers at once.
    Plain(Answer),
    /// Works on the file named last, or on stdin.
    Filter(Filter),
    /// Takes time, or starts other programs.
    Process,
}

#[derive(Clone, Copy)]
pub(super) struct Answer(fn(&Shell, &[&str]) -> Printed);

#[derive(Clone, Copy)]
pub(super) struct Filter(fn(&[&str], &[u8]) -> Printed);

pub(super) fn find(name: &str, system: System) -> Option<Program> {
    let plain = |answer| Program::Plain(Answer(answer));
    let filter = |filter| Program::Filter(Filter(filter));
    Some(match name.trim_start_matches("/usr").trim_start_matches("/bin/") {
        _ if system == System::NoShell => return None,
        "bash" if system == System::Debian => Program::Process,
        "systemctl" if system == System::Debian => plain(system::systemctl),
        "systemd-run" if system == System::Debian => plain(system::systemd_run),
        "apt-get" if system == System::Debian => plain(packages::apt_get),
        "dpkg-query" if system == System::Debian => plain(packages::dpkg_query),
        "apk" if system == System::Busybox => plain(packages::apk),
        "rc-status" if system == System::Busybox => plain(system::rc_status),
        "sh" | "env" | "flock" | "setsid" | "sleep" | "cat" | "yes" => Program::Process,
        "true" | "sync" => plain(|_, _| Ok(Vec::new())),
        "false" => plain(|_, _| Err(Failure::silent(1))),
        "echo" => plain(text::echo),
        "printf" => plain(text::printf),
        "seq" => plain(text::seq),
        "head" => filter(text::head),
        "tail" => filter(text::tail),
        "wc" => filter(text::wc),
        "grep" => filter(text::grep),
        "test" | "[" => plain(files::test),
        "ls" => plain(files::ls),
        "stat" => plain(files::stat),
        "find" => plain(files::find),
        "readlink" => plain(files::readlink),
        "mkdir" => plain(files::mkdir),
        "mktemp" => plain(files::mktemp),
        "touch" => plain(files::touch),
        "ln" => plain(files::ln),
        "cp" => plain(files::cp),
        "mv" => plain(files::mv),
        "rm" => plain(files::rm),
        "chmod" => plain(files::chmod),
        "chown" => plain(files::chown),
        "pwd" => plain(|shell, _| line(&shell.folder)),
        "whoami" => plain(|shell, _| line(system::user(shell))),
        "hostname" => plain(system::hostname),
        "uname" => plain(system::uname),
        "uptime" => plain(system::uptime),
        "date" => plain(system::date),
        "df" => plain(system::df),
        "free" => plain(system::free),
        "ps" => plain(system::ps),
        _ => return None,
    })
}

pub(super) async fn run(shell: &mut Shell, argv: &[String]) -> Outcome {
    let Some((name, arguments)) = argv.split_first() else { return Ok(0) };
    let words: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let printed = match find(name, shell.machine.facts.system) {
        Some(Program::Plain(Answer(answer))) => answer(shell, &words),
        Some(Program::Filter(Filter(filter))) => run_filter(shell, name, &words, filter).await,
        Some(Program::Process) => return run_process(shell, name, arguments, &words).await,
        None => {
            let line = format!("{name}: command not found (this guest is simulated by fake-pve)");
            return Ok(shell.complain(127, line).await);
        }
    };
    report(shell, name, printed).await
}

async fn report(shell: &Shell, name: &str, printed: Printed) -> Outcome {
    match printed {
        Ok(bytes) => shell.print(bytes).await,
        Err(Failure::Status { status, stdout, stderr }) => {
            shell.print(stdout).await?;
            Ok(if stderr.is_empty() {
                status
            } else {
                shell.complain(status, format!("{name}: {stderr}")).await
            })
        }
        Err(Failure::NotSimulated) => {
            Ok(shell.complain(127, format!("{name}: fake-pve does not simulate these arguments")).await)
        }
    }
}

async fn run_filter(
    shell: &Shell,
    name: &str,
    words: &[&str],
    filter: fn(&[&str], &[u8]) -> Printed,
) -> Printed {
    // The last word is a file if the rest make sense without it.
    if let Some((path, options)) = words.split_last()
        && !path.starts_with('-')
        && !matches!(filter(options, &[]), Err(Failure::NotSimulated))
    {
        return filter(options, &shell.machine.read_file(&shell.absolute(path)).map_err(about(path))?);
    }
    let (input, mut bytes) = (shell.stream(0), Vec::new());
    while bytes.len() < MAX_FILE_BYTES
        && !(name == "head" && filter(words, &bytes)?.len() < bytes.len())
        && let Some(more) = input.read(None).await
    {
        bytes.extend(more);
    }
    filter(words, &bytes)
}

async fn run_process(shell: &mut Shell, name: &str, arguments: &[String], words: &[&str]) -> Outcome {
    let last = |count: usize| &arguments[arguments.len() - count..];
    match (name.rsplit('/').next().unwrap_or(name), words) {
        ("bash", ["--norc", "-c", "--", script, rest @ ..])
        | ("sh" | "bash", ["-c", "--", script, rest @ ..] | ["-c", script, rest @ ..]) => {
            shell.interpret(script, last(rest.len().saturating_sub(1))).await
        }
        ("sh", [path, rest @ ..]) if !path.starts_with('-') => {
            match shell.machine.read_file(&shell.absolute(path)).map_err(about(path)) {
                Ok(script) => shell.interpret(&String::from_utf8_lossy(&script), last(rest.len())).await,
                Err(failure) => report(shell, name, Err(failure)).await,
            }
        }
        // The lock on a descriptor belongs to the shell that has opened it.
        ("flock", ["-n", descriptor])
            if let Some(Stream::File(file)) = descriptor.parse().ok().map(|number| shell.stream(number)) =>
        {
            Ok(u8::from(!shell.machine.processes.try_lock(shell.shell_pid, &file)))
        }
        ("flock", ["-n", path, "true"] | [path, "true"]) => {
            let opened = shell.machine.disk().open(&shell.absolute(path), false, shell.machine.facts.now);
            let file = match opened.map_err(about(path)) {
                Ok(file) => file,
                Err(failure) => return report(shell, name, Err(failure)).await,
            };
            while !shell.machine.processes.try_lock(shell.pid, &file) {
                if words[0] == "-n" {
                    return Ok(1);
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Ok(0)
        }
        ("setsid", [_, ..]) => {
            shell.machine.processes.with(shell.pid, |process| process.session = shell.pid);
            shell.exec(arguments).await
        }
        ("env", _) => {
            let mut rest = words;
            if let ["-i", after @ ..] = rest {
                shell.environment.clear();
                rest = after;
            }
            while let [first, after @ ..] = rest
                && let Some((name, value)) = first.split_once('=')
            {
                shell.environment.insert(name.into(), value.into());
                rest = after;
            }
            if !rest.is_empty() {
                return shell.exec(last(rest.len())).await;
            }
            let lines: String =
                shell.environment.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
            shell.print(lines).await
        }
        ("sleep", [seconds])
            if let Some(Ok(time)) = seconds.parse().ok().map(Duration::try_from_secs_f64) =>
        {
            tokio::time::sleep(time).await;
            Ok(0)
        }
        ("yes", [] | [_]) => {
            let line = format!("{}\n", words.first().unwrap_or(&"y"));
            loop {
                shell.print(line.repeat(1 + 32_768 / line.len())).await?;
                tokio::task::yield_now().await;
            }
        }
        ("cat", []) => copy(shell, shell.stream(0)).await,
        ("cat", paths) if !paths.iter().any(|path| path.starts_with('-')) => {
            let mut status = 0;
            for path in paths {
                let content = shell.machine.read_file(&shell.absolute(path)).map_err(about(path));
                status = status.max(report(shell, name, content).await?);
            }
            Ok(status)
        }
        _ => report(shell, name, Err(Failure::NotSimulated)).await,
    }
}

async fn copy(shell: &Shell, input: Stream) -> Outcome {
    while let Some(bytes) = input.read(None).await {
        shell.print(bytes).await?;
    }
    Ok(0)
}

fn line(text: &str) -> Printed {
    Ok(format!("{text}\n").into())
}

fn about(path: &str) -> impl FnOnce(&'static str) -> Failure {
    move |problem| Failure::saying(1, format!("{path}: {problem}"))
}

/// Splits off leading one-letter options, which must all be among `known`.
fn options<'a>(words: &'a [&'a str], known: &str) -> Result<(String, &'a [&'a str]), Failure> {
    let (given, operands) = words.split_at(words.iter().take_while(|word| word.starts_with('-')).count());
    let letters = given.concat().replace('-', "");
    if letters.chars().all(|letter| known.contains(letter)) {
        Ok((letters, operands))
    } else {
        Err(Failure::NotSimulated)
    }
}

fn number<T: std::str::FromStr>(word: &str) -> Result<T, Failure> {
    word.parse().map_err(|_| Failure::NotSimulated)
}
