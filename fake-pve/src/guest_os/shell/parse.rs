//! Reads shell text. What it cannot simulate is an error, never a guess.

use std::sync::Arc;

use super::syntax::{Chain, Command, Edit, Form, How, List, Part, Piece, Pipeline, Redirect, Word};

type Parsed<T> = Result<T, String>;

const MAX_DEPTH: usize = 24;
const WORD_ENDS: &str = " \t\n;&|()<>";
const CLOSERS: [&str; 8] = ["}", "then", "elif", "else", "fi", "do", "done", "esac"];

pub(super) fn parse(text: &str) -> Parsed<List> {
    let mut parser = Parser { rest: text, depth: 0 };
    let list = parser.list()?;
    if parser.rest.is_empty() { Ok(list) } else { Err(parser.unexpected()) }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn list(&mut self) -> Parsed<List> {
        let mut list = Vec::new();
        loop {
            self.skip_lines();
            let closes = CLOSERS.contains(&self.token());
            if closes || self.rest.is_empty() || self.rest.starts_with(')') || self.rest.starts_with(";;") {
                return Ok(list);
            }
            let mut pipelines = vec![self.pipeline(None)?];
            while let Some(after_success) = self.eat_one(&[("&&", true), ("||", false)]) {
                self.skip_lines();
                pipelines.push(self.pipeline(Some(after_success))?);
            }
            let background = self.eat("&");
            if !background && !self.rest.starts_with(";;") {
                self.eat(";");
            }
            list.push(Arc::new(Chain { pipelines, background }));
        }
    }

    fn list_until(&mut self, closer: &str) -> Parsed<List> {
        let list = self.list()?;
        let closed = if closer == ")" { self.eat(closer) } else { self.keyword(closer) };
        if closed { Ok(list) } else { Err(self.unexpected()) }
    }

    fn pipeline(&mut self, after_success: Option<bool>) -> Parsed<Pipeline> {
        let negated = self.keyword("!");
        let mut commands = vec![self.nested(Self::command)?];
        while !self.rest.starts_with("||") && self.eat("|") {
            self.skip_lines();
            commands.push(self.nested(Self::command)?);
        }
        Ok(Pipeline { after_success, negated, commands })
    }

    fn command(&mut self) -> Parsed<Arc<Command>> {
        let mut redirects = Vec::new();
        let form = match self.compound()? {
            Some(form) => form,
            None => self.simple(&mut redirects)?,
        };
        while let Some(redirect) = self.redirect()? {
            redirects.push(redirect);
        }
        Ok(Arc::new(Command { form, redirects }))
    }

    fn compound(&mut self) -> Parsed<Option<Form>> {
        Ok(Some(if self.keyword("{") {
            Form::Group(self.list_until("}")?)
        } else if self.eat("(") {
            Form::Subshell(self.list_until(")")?)
        } else if self.keyword("if") {
            let mut branches = vec![(self.list_until("then")?, self.list()?)];
            while self.keyword("elif") {
                branches.push((self.list_until("then")?, self.list()?));
            }
            self.keyword("else");
            Form::If { branches, otherwise: self.list_until("fi")? }
        } else if self.keyword("while") {
            Form::While { condition: self.list_until("do")?, body: self.list_until("done")? }
        } else if self.keyword("for") {
            self.skip_blanks();
            let name = self.name().into();
            let words = if self.keyword("in") { Some(self.words()?) } else { None };
            self.eat(";");
            self.list_until("do")?;
            Form::For { name, words, body: self.list_until("done")? }
        } else if self.keyword("case") {
            self.case()?
        } else if !self.token().is_empty() && self.rest[self.token().len()..].starts_with("()") {
            let name = self.name().into();
            self.eat("()");
            self.skip_lines();
            Form::Function { name, body: self.nested(Self::command)? }
        } else {
            return Ok(None);
        }))
    }

    fn case(&mut self) -> Parsed<Form> {
        let subject = self.required_word()?;
        if !self.keyword("in") {
            return Err(self.unexpected());
        }
        let mut arms = Vec::new();
        loop {
            self.skip_lines();
            if self.keyword("esac") {
                return Ok(Form::Case { subject, arms });
            }
            let mut patterns = vec![self.required_word()?];
            while self.eat("|") {
                patterns.push(self.required_word()?);
            }
            self.list_until(")")?;
            arms.push((patterns, self.list()?));
            self.eat(";;");
        }
    }

    fn simple(&mut self, redirects: &mut Vec<Redirect>) -> Parsed<Form> {
        let (mut assignments, mut words) = (Vec::new(), Vec::new());
        loop {
            if let Some(redirect) = self.redirect()? {
                redirects.push(redirect);
                continue;
            }
            let start = self.rest;
            let name = self.name();
            if words.is_empty() && !name.is_empty() && self.eat("=") {
                assignments.push((name.into(), self.parts(WORD_ENDS, false)?));
                continue;
            }
            self.rest = start;
            match self.word()? {
                Some(word) => words.push(word),
                None if words.is_empty() && assignments.is_empty() && redirects.is_empty() => {
                    return Err(self.unexpected());
                }
                None => return Ok(Form::Simple { assignments, words }),
            }
        }
    }

    fn redirect(&mut self) -> Parsed<Option<Redirect>> {
        self.skip_blanks();
        let start = self.rest;
        let number = self.take_while(|c| c.is_ascii_digit()).parse().ok();
        if self.rest.starts_with("<<") {
            return Err("fake-pve does not simulate here-documents".into());
        }
        let Some((usual, how)) = self.eat_one(&[
            ("<&", (0, How::Duplicate)),
            (">&", (1, How::Duplicate)),
            (">>", (1, How::Append)),
            ("<", (0, How::Read)),
            (">", (1, How::Write)),
        ]) else {
            self.rest = start;
            return Ok(None);
        };
        Ok(Some(Redirect { descriptor: number.unwrap_or(usual), how, target: self.required_word()? }))
    }

    fn words(&mut self) -> Parsed<Vec<Word>> {
        std::iter::from_fn(|| self.word().transpose()).collect()
    }

    fn required_word(&mut self) -> Parsed<Word> {
        self.word()?.ok_or_else(|| self.unexpected())
    }

    fn word(&mut self) -> Parsed<Option<Word>> {
        self.skip_blanks();
        Ok(Some(self.parts(WORD_ENDS, false)?).filter(|parts| !parts.is_empty()))
    }

    /// Reads up to one of `ends`, inside double quotes if `quoted`.
    fn parts(&mut self, ends: &str, quoted: bool) -> Parsed<Word> {
        let text = |text: &str, quoted| Part { quoted, piece: Piece::Text(text.into()) };
        let mut parts = Vec::new();
        while !self.rest.is_empty() && !self.rest.starts_with(|c| ends.contains(c)) {
            match self.take_char() {
                "'" if !quoted => {
                    parts.push(text(self.take_while(|c| c != '\''), true));
                    self.close("'")?;
                }
                "\"" => {
                    let inner = self.nested(|parser| parser.parts("\"", true))?;
                    parts.extend(if inner.is_empty() { vec![text("", true)] } else { inner });
                    self.close("\"")?;
                }
                "\\" if self.eat("\n") => {}
                "\\" if !quoted || self.rest.starts_with(['$', '`', '"', '\\']) => {
                    parts.push(text(self.take_char(), true));
                }
                "`" => return Err("fake-pve does not simulate backquotes".into()),
                "$" => parts.push(Part { quoted, piece: self.nested(Self::dollar)? }),
                first => {
                    let more = self.take_while(|c| !ends.contains(c) && !"'\"\\`$".contains(c));
                    parts.push(text(&format!("{first}{more}"), quoted));
                }
            }
        }
        Ok(parts)
    }

    fn dollar(&mut self) -> Parsed<Piece> {
        if self.rest.starts_with("((") {
            return Err("fake-pve does not simulate arithmetic".into());
        }
        if self.eat("(") {
            return Ok(Piece::Output(self.list_until(")")?));
        }
        let braced = self.eat("{");
        let special = self.rest.starts_with(|c: char| c.is_ascii_digit() || "@#?$!".contains(c));
        let name = if special { self.take_char() } else { self.name() }.to_string();
        if !braced {
            return Ok(if name.is_empty() {
                Piece::Text("$".into())
            } else {
                Piece::Parameter { name, edit: None }
            });
        }
        let edit = self.eat_one(&[
            (":-", Edit::Default),
            ("##", Edit::TrimStart { longest: true }),
            ("#", Edit::TrimStart { longest: false }),
            ("%%", Edit::TrimEnd { longest: true }),
            ("%", Edit::TrimEnd { longest: false }),
        ]);
        let edit = edit.map(|edit| self.parts("}", false).map(|word| (edit, word))).transpose()?;
        self.close("}")?;
        Ok(Piece::Parameter { name, edit })
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_DEPTH {
            return Err("nested deeper than fake-pve simulates".into());
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn token(&self) -> &'a str {
        self.rest.split(|c| WORD_ENDS.contains(c)).next().unwrap_or_default()
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.skip_blanks();
        self.token() == keyword && self.eat(keyword)
    }

    fn name(&mut self) -> &'a str {
        self.take_while(|c| c.is_ascii_alphanumeric() || c == '_')
    }

    fn close(&mut self, closer: &str) -> Parsed<()> {
        if self.eat(closer) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn eat_one<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(text, _)| self.eat(text)).map(|(_, meaning)| *meaning)
    }

    fn take_char(&mut self) -> &'a str {
        let mut first = true;
        self.take_while(|_| std::mem::take(&mut first))
    }

    fn take_while(&mut self, mut wanted: impl FnMut(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.eat("#") {
            self.take_while(|c| c != '\n');
        }
    }

    fn skip_lines(&mut self) {
        self.skip_blanks();
        while self.eat("\n") {
            self.skip_blanks();
        }
    }

    fn unexpected(&self) -> String {
        let near: String = self.rest.chars().take(20).collect();
        format!("syntax error, or syntax that fake-pve does not simulate, at {near:?}")
    }
}
