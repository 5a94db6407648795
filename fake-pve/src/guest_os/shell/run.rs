//! Runs parsed commands.

use std::sync::Arc;

use super::super::process::OnTerm;
use super::super::stream::{self, Stream};
use super::expand::fits;
use super::syntax::{Chain, Command, Form, How, List, Pipeline, Redirect, Word};
use super::{Jump, Outcome, Pending, Shell};

impl Shell {
    pub(super) fn list<'a>(&'a mut self, list: &'a List) -> Pending<'a, Outcome> {
        Box::pin(async move {
            let mut status = 0;
            for chain in list {
                status =
                    if chain.background { self.background(chain.clone()) } else { self.chain(chain).await? };
            }
            Ok(status)
        })
    }

    fn background(&mut self, chain: Arc<Chain>) -> u8 {
        let mut child = self.clone();
        child.streams.insert(0, Stream::Null);
        let job = child.fork(|shell| {
            Box::pin(async move {
                // A lone command takes the forked process itself, so that `$!` names it.
                if let [Pipeline { commands, .. }] = chain.pipelines.as_slice()
                    && let [command] = commands.as_slice()
                {
                    return shell.command(command, true).await;
                }
                shell.chain(&chain).await
            })
        });
        self.last_job = Some(job.pid);
        self.jobs.insert(job.pid, job);
        0
    }

    async fn chain(&mut self, chain: &Chain) -> Outcome {
        for pipeline in &chain.pipelines {
            if pipeline.after_success.is_none_or(|wanted| wanted == (self.status == 0)) {
                let status = self.pipeline(&pipeline.commands).await?;
                self.status = if pipeline.negated { u8::from(status == 0) } else { status };
                self.run_term_trap().await?;
            }
        }
        Ok(self.status)
    }

    async fn run_term_trap(&mut self) -> Result<(), Jump> {
        let caught = self.machine.processes.with(self.pid, |process| match &mut process.on_term {
            OnTerm::Trap { pending } => std::mem::take(pending),
            _ => false,
        });
        if let Some(action) = self.traps.get("TERM").filter(|_| caught == Some(true)).cloned() {
            let status = self.status;
            self.evaluate(&action).await?;
            self.status = status;
        }
        Ok(())
    }

    async fn pipeline(&mut self, commands: &[Arc<Command>]) -> Outcome {
        if let [command] = commands {
            return self.command(command, false).await;
        }
        let (mut children, mut input) = (Vec::new(), self.stream(0));
        for (index, command) in commands.iter().cloned().enumerate() {
            let (writer, reader) = stream::pipe();
            let mut child = self.clone();
            child.streams.insert(0, std::mem::replace(&mut input, Stream::reading(reader)));
            if index + 1 < commands.len() {
                child.streams.insert(1, Stream::Write(writer));
            }
            children.push(child.fork(|shell| Box::pin(async move { shell.command(&command, true).await })));
        }
        let mut status = 0;
        for child in children {
            status = child.wait().await;
        }
        Ok(status)
    }

    /// `last` says that this process has nothing else to do, so that a program may replace it.
    fn command<'a>(&'a mut self, command: &'a Command, last: bool) -> Pending<'a, Outcome> {
        Box::pin(async move {
            // An endless loop must leave room for the task that will kill it.
            tokio::task::yield_now().await;
            self.substitution_status = 0;
            let argv = match &command.form {
                Form::Simple { words, .. } => self.fields(words).await,
                _ => Vec::new(),
            };
            let lasting =
                last || command.redirects.is_empty() || argv.first().is_some_and(|name| name == "exec");
            let saved = (!lasting).then(|| self.streams.clone());
            let depth = self.depth;
            self.descend().await?;
            let outcome = match self.redirect(&command.redirects).await {
                Ok(()) => self.form(&command.form, argv, last).await,
                Err(problem) => Ok(self.complain(2, format!("sh: {problem}")).await),
            };
            self.depth = depth;
            if let Some(saved) = saved {
                self.streams = saved;
            }
            outcome
        })
    }

    async fn redirect(&mut self, redirects: &[Redirect]) -> Result<(), String> {
        for Redirect { descriptor, how, target } in redirects {
            let target = self.text(target).await;
            let path = self.absolute(&target);
            let opened = match how {
                How::Duplicate if target == "-" => Ok(Stream::Closed),
                How::Duplicate => {
                    target.parse().map(|other| self.stream(other)).map_err(|_| "Bad file descriptor")
                }
                _ if path == "/dev/null" => Ok(Stream::Null),
                How::Read => self.machine.read_file(&path).map(Stream::holding),
                _ => self
                    .machine
                    .disk()
                    .open(&path, *how == How::Write, self.machine.facts.now)
                    .map(Stream::File),
            };
            self.streams.insert(*descriptor, opened.map_err(|problem| format!("{target}: {problem}"))?);
        }
        Ok(())
    }

    async fn form(&mut self, form: &Form, argv: Vec<String>, last: bool) -> Outcome {
        match form {
            Form::Simple { assignments, .. } => self.simple(assignments, argv, last).await,
            Form::Group(list) => self.list(list).await,
            Form::Subshell(list) => {
                let list = list.clone();
                Ok(self.clone().fork(|shell| Box::pin(async move { shell.list(&list).await })).wait().await)
            }
            Form::If { branches, otherwise } => {
                for (condition, body) in branches {
                    if self.list(condition).await? == 0 {
                        return self.list(body).await;
                    }
                }
                self.list(otherwise).await
            }
            Form::For { name, words, body } => {
                let values = match words {
                    Some(words) => self.fields(words).await,
                    None => self.arguments.clone(),
                };
                for value in values {
                    self.assign(name, value);
                    if !self.lap(body).await? {
                        break;
                    }
                }
                Ok(self.status)
            }
            Form::While { condition, body } => {
                while self.list(condition).await? == 0 && self.lap(body).await? {}
                Ok(0)
            }
            Form::Case { subject, arms } => {
                let subject = self.text(subject).await;
                for (patterns, body) in arms {
                    for pattern in patterns {
                        if fits(&self.pattern(pattern).await, &subject) {
                            return self.list(body).await;
                        }
                    }
                }
                Ok(0)
            }
            Form::Function { name, body } => {
                self.functions.insert(name.clone(), body.clone());
                Ok(0)
            }
        }
    }

    /// Runs a loop's body once, and says whether the loop goes on.
    async fn lap(&mut self, body: &List) -> Result<bool, Jump> {
        match self.list(body).await {
            Ok(_) => Ok(true),
            Err(exit @ Jump::Exit(_)) => Err(exit),
            Err(jump) => {
                self.status = 0;
                Ok(matches!(jump, Jump::Continue))
            }
        }
    }

    async fn simple(&mut self, assignments: &[(String, Word)], argv: Vec<String>, last: bool) -> Outcome {
        let mut exported = Vec::new();
        for (name, word) in assignments {
            let value = self.text(word).await;
            if argv.is_empty() {
                self.assign(name, value);
            } else {
                exported.push((name.clone(), value));
            }
        }
        let Some((name, arguments)) = argv.split_first() else { return Ok(self.substitution_status) };
        if let Some(body) = self.functions.get(name).cloned() {
            let outer = std::mem::replace(&mut self.arguments, arguments.to_vec());
            let outcome = self.command(&body, false).await;
            self.arguments = outer;
            return outcome;
        }
        if let Some(status) = self.builtin(name, arguments).await? {
            return Ok(status);
        }
        if last {
            self.environment.extend(exported);
            return self.exec(&argv).await;
        }
        let mut child = self.clone();
        child.environment.extend(exported);
        Ok(child.fork(|shell| Box::pin(async move { shell.exec(&argv).await })).wait().await)
    }

    pub(super) fn assign(&mut self, name: &str, value: String) {
        let table =
            if self.environment.contains_key(name) { &mut self.environment } else { &mut self.variables };
        table.insert(name.into(), value);
    }
}
