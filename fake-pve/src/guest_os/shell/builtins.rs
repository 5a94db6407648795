//! The commands that change the shell itself.

use super::super::disk::Kind;
use super::super::process::{KILL, OnTerm, TERM};
use super::{Jump, Shell};

impl Shell {
    /// `None` when this is no builtin, or not a form of it that is simulated.
    pub(super) async fn builtin(&mut self, name: &str, arguments: &[String]) -> Result<Option<u8>, Jump> {
        let words: Vec<&str> = arguments.iter().map(String::as_str).collect();
        Ok(Some(match (name, words.as_slice()) {
            // New files are always 644 and folders 755.
            (":", _) | ("exec", []) | ("umask", ["022"]) => 0,
            ("exec", _) => self.exec(arguments).await?,
            ("exit", []) => return Err(Jump::Exit(self.status)),
            ("exit", [status]) => return Err(Jump::Exit(status.parse().unwrap_or(2))),
            ("break", []) => return Err(Jump::Break),
            ("continue", []) => return Err(Jump::Continue),
            ("shift", []) => self.shift(1),
            ("shift", [count]) => self.shift(count.parse().unwrap_or(usize::MAX)),
            ("set", ["--", rest @ ..]) => {
                self.arguments = rest.iter().map(|word| word.to_string()).collect();
                0
            }
            ("export", [assignment]) if let Some((name, value)) = assignment.split_once('=') => {
                self.variables.remove(name);
                self.environment.insert(name.into(), value.into());
                0
            }
            ("cd", []) => {
                self.change_folder(&self.environment.get("HOME").cloned().unwrap_or_default()).await
            }
            ("cd", [path] | ["-P", path]) => self.change_folder(path).await,
            ("read", ["-r", name]) => self.read_line(name).await,
            ("command", ["-v", name]) if self.machine.has_program(name) => {
                self.print(format!("/usr/bin/{name}\n")).await?
            }
            ("command", ["-v", _]) => 127,
            ("trap", [action, conditions @ ..]) => self.trap(action, conditions),
            ("wait", pids) => self.wait_for(pids).await,
            ("kill", [target] | ["-TERM" | "-15", target]) => self.kill(TERM, target).await,
            ("kill", ["-KILL" | "-9", target]) => self.kill(KILL, target).await,
            _ => return Ok(None),
        }))
    }

    fn shift(&mut self, count: usize) -> u8 {
        let Some(rest) = self.arguments.get(count..) else { return 2 };
        self.arguments = rest.to_vec();
        0
    }

    async fn change_folder(&mut self, path: &str) -> u8 {
        let found = {
            let disk = self.machine.disk();
            let key = disk.resolve(&self.absolute(path), true).ok();
            key.filter(|key| disk.get(key, true).is_ok_and(|file| file.kind == Kind::Directory))
        };
        let Some(folder) = found else {
            return self.complain(2, format!("sh: cd: can't cd to {path}")).await;
        };
        self.folder = folder;
        0
    }

    async fn read_line(&mut self, name: &str) -> u8 {
        let mut line = Vec::new();
        while !line.ends_with(b"\n")
            && let Some(bytes) = self.stream(0).read(Some(b'\n')).await
        {
            line.extend(bytes);
        }
        self.assign(name, String::from_utf8_lossy(&line).trim().into());
        u8::from(!line.ends_with(b"\n"))
    }

    fn trap(&mut self, action: &str, conditions: &[&str]) -> u8 {
        self.traps.extend(conditions.iter().map(|condition| (condition.to_string(), action.to_string())));
        if conditions.contains(&"TERM") {
            let on_term = if action.is_empty() { OnTerm::Ignore } else { OnTerm::Trap { pending: false } };
            self.machine.processes.with(self.pid, |process| process.on_term = on_term);
        }
        0
    }

    async fn wait_for(&mut self, pids: &[&str]) -> u8 {
        if pids.is_empty() {
            while let Some((_, job)) = self.jobs.pop_first() {
                job.wait().await;
            }
        }
        let mut status = 0;
        for pid in pids {
            status = match pid.parse().ok().and_then(|pid| self.jobs.remove(&pid)) {
                Some(job) => job.wait().await,
                None => 127,
            };
        }
        status
    }

    async fn kill(&mut self, signal: u8, target: &str) -> u8 {
        let processes = &self.machine.processes;
        let own = processes.with(self.pid, |process| process.session);
        let found = processes.signal(signal, |pid, session| match target.parse::<i64>() {
            Ok(0) => Some(session) == own,
            Ok(target) => target == i64::from(pid) || target == -i64::from(session),
            Err(_) => false,
        });
        if found { 0 } else { self.complain(1, "sh: kill: No such process".into()).await }
    }
}
