//! Programs that look at and change files.

use super::{Failure, Printed, about, line, number, options};
use crate::guest_os::disk::{Disk, File, Kind, MISSING, System};
use crate::guest_os::shell::Shell;

pub(super) fn test(shell: &Shell, words: &[&str]) -> Printed {
    if holds(shell, words.strip_suffix(&["]"]).unwrap_or(words))? {
        Ok(Vec::new())
    } else {
        Err(Failure::silent(1))
    }
}

fn holds(shell: &Shell, words: &[&str]) -> Result<bool, Failure> {
    let kind =
        |path, follow| shell.machine.disk().get(&shell.absolute(path), follow).ok().map(|file| file.kind);
    Ok(match *words {
        [left, "=", right] => left == right,
        [left, "!=", right] => left != right,
        [left, "-eq", right] => number::<i64>(left)? == number::<i64>(right)?,
        [left, "-le", right] => number::<i64>(left)? <= number(right)?,
        ["!", operator, operand] => !holds(shell, &[operator, operand])?,
        ["-n", text] => !text.is_empty(),
        ["-z", text] => text.is_empty(),
        ["-e" | "-r" | "-w" | "-O", path] => kind(path, true).is_some(),
        ["-f", path] => kind(path, true) == Some(Kind::File),
        ["-d", path] => kind(path, true) == Some(Kind::Directory),
        ["-L", path] => kind(path, false) == Some(Kind::Link),
        _ => return Err(Failure::NotSimulated),
    })
}

pub(super) fn ls(shell: &Shell, words: &[&str]) -> Printed {
    let (letters, path) = match options(words, "1Aahl")? {
        (letters, []) => (letters, "."),
        (letters, [path]) => (letters, *path),
        _ => return Err(Failure::NotSimulated),
    };
    let disk = shell.machine.disk();
    let file = disk.get(&shell.absolute(path), true).map_err(about(path))?;
    let mut entries = vec![(path.to_string(), file)];
    if file.kind == Kind::Directory {
        entries = disk.entries(&shell.absolute(path)).map_err(about(path))?;
        entries.retain(|(name, _)| !name.starts_with('.') || letters.contains(['a', 'A']));
    }
    let format = if letters.contains('l') { "%A 1 %U %G %s %y %n" } else { "%n" };
    described(format, entries)
}

pub(super) fn stat(shell: &Shell, words: &[&str]) -> Printed {
    let (format, path) = match words.strip_prefix(&["-L"]).unwrap_or(words) {
        ["-c", format, path] => (*format, *path),
        [path] => ("  File: %n\n  Size: %s\t%F\nAccess: (%a/%A)  Uid: %U  Gid: %G\nModify: %y", *path),
        _ => return Err(Failure::NotSimulated),
    };
    let disk = shell.machine.disk();
    let file = disk.get(&shell.absolute(path), words.starts_with(&["-L"])).map_err(about(path))?;
    described(format, vec![(path.into(), file)])
}

pub(super) fn find(shell: &Shell, words: &[&str]) -> Printed {
    let [folder, "-mindepth", "1", "-maxdepth", "1", action @ ..] = words else {
        return Err(Failure::NotSimulated);
    };
    let format = match action {
        [] => "%n",
        ["-exec", "stat", "-c", format, "{}", "+"] => format,
        _ => return Err(Failure::NotSimulated),
    };
    let disk = shell.machine.disk();
    let entries = disk.entries(&shell.absolute(folder)).map_err(about(folder))?;
    // A real folder is in no useful order.
    described(
        format,
        entries.into_iter().rev().map(|(name, file)| (format!("{folder}/{name}"), file)).collect(),
    )
}

/// A line for each file, in the notation of `stat -c`.
fn described(format: &str, files: Vec<(String, &File)>) -> Printed {
    let mut text = String::new();
    for (name, file) in files {
        let mut format = format.chars();
        while let Some(c) = format.next() {
            match c {
                '%' => text += &field(format.next(), &name, file).ok_or(Failure::NotSimulated)?,
                _ => text.push(c),
            }
        }
        text.push('\n');
    }
    Ok(text.into())
}

fn field(letter: Option<char>, name: &str, file: &File) -> Option<String> {
    let (bits, sign, words) = match file.kind {
        Kind::File if file.size() == 0 => (0o100_000, '-', "regular empty file"),
        Kind::File => (0o100_000, '-', "regular file"),
        Kind::Directory => (0o040_000, 'd', "directory"),
        Kind::Link => (0o120_000, 'l', "symbolic link"),
    };
    let account = |id| match id {
        0 => "root",
        33 => "www-data",
        _ => "UNKNOWN",
    };
    Some(match letter? {
        'n' => name.into(),
        // There are no hard links.
        'h' => "1".into(),
        's' => file.size().to_string(),
        'F' => words.into(),
        'f' => format!("{:x}", bits | file.mode),
        'a' => format!("{:o}", file.mode),
        'A' => {
            let rights = "rwxrwxrwx"
                .char_indices()
                .map(|(at, c)| if file.mode & (0o400 >> at) == 0 { '-' } else { c });
            std::iter::once(sign).chain(rights).collect()
        }
        'u' => file.uid.to_string(),
        'g' => file.gid.to_string(),
        'U' => account(file.uid).into(),
        'G' => account(file.gid).into(),
        'Y' => file.mtime.to_string(),
        'y' => jiff::Timestamp::from_second(file.mtime).ok()?.strftime("%F %T").to_string(),
        _ => return None,
    })
}

pub(super) fn readlink(shell: &Shell, words: &[&str]) -> Printed {
    let (letters, [path]) = options(words, "fn")? else { return Err(Failure::NotSimulated) };
    if letters.contains('f') {
        let real =
            shell.machine.disk().resolve(&shell.absolute(path), true).map_err(|_| Failure::silent(1))?;
        return if letters.contains('n') { Ok(real.into()) } else { line(&real) };
    }
    match shell.machine.disk().get(&shell.absolute(path), false) {
        Ok(link) if link.kind == Kind::Link && letters.is_empty() => {
            line(&String::from_utf8_lossy(&link.content))
        }
        Ok(link) if link.kind == Kind::Link => Ok(link.content.clone()),
        _ => Err(Failure::silent(1)),
    }
}

/// Applies `change` to each path, made absolute.
fn each(
    shell: &Shell,
    paths: &[&str],
    change: impl Fn(&mut Disk, &str) -> Result<(), &'static str>,
) -> Printed {
    for path in paths {
        change(&mut shell.machine.disk(), &shell.absolute(path)).map_err(about(path))?;
    }
    Ok(Vec::new())
}

pub(super) fn mkdir(shell: &Shell, words: &[&str]) -> Printed {
    let (letters, paths) = options(words, "p")?;
    let folder = || File::new(Kind::Directory, "", shell.machine.facts.now);
    each(shell, paths, |disk, path| {
        if letters.is_empty() {
            return disk.create(path, folder());
        }
        for end in path.match_indices('/').map(|(end, _)| end).chain([path.len()]) {
            if !disk.get(&path[..end], true).is_ok_and(|file| file.kind == Kind::Directory) {
                disk.create(&path[..end], folder())?;
            }
        }
        Ok(())
    })
}

pub(super) fn mktemp(shell: &Shell, words: &[&str]) -> Printed {
    let stem = match words {
        [] => "/tmp/tmp.",
        [template] | ["-d", template] => template.strip_suffix("XXXXXX").ok_or(Failure::NotSimulated)?,
        _ => return Err(Failure::NotSimulated),
    };
    let path = format!("{stem}{:06}", shell.pid);
    let (kind, mode) =
        if words.starts_with(&["-d"]) { (Kind::Directory, 0o700) } else { (Kind::File, 0o600) };
    let private = File { mode, ..File::new(kind, "", shell.machine.facts.now) };
    each(shell, &[&path], |disk, path| disk.create(path, private.clone()))?;
    line(&path)
}

pub(super) fn touch(shell: &Shell, words: &[&str]) -> Printed {
    let (time, paths) = match words {
        ["-d", time, paths @ ..] => (number(time.strip_prefix('@').ok_or(Failure::NotSimulated)?)?, paths),
        _ => (shell.machine.facts.now, options(words, "")?.1),
    };
    each(shell, paths, |disk, path| disk.open(path, false, time).map(drop))
}

pub(super) fn ln(shell: &Shell, words: &[&str]) -> Printed {
    // A hard link is simulated as a copy that takes no room.
    if let ["-T", from, to] = words {
        let file = shell.machine.disk().get(&shell.absolute(from), false).map_err(about(from))?.clone();
        return each(shell, &[to], |disk, path| disk.create(path, file.clone()));
    }
    let ["-s", target, path] = words else { return Err(Failure::NotSimulated) };
    each(shell, &[path], |disk, path| {
        disk.create(path, File::new(Kind::Link, target, shell.machine.facts.now))
    })
}

pub(super) fn cp(shell: &Shell, words: &[&str]) -> Printed {
    if let ["-a" | "-aL", "--attributes-only", from, to] = words
        && shell.machine.facts.system == System::Debian
    {
        let mut disk = shell.machine.disk();
        let model = disk.get(&shell.absolute(from), true).map_err(about(from))?.clone();
        let file = disk.get_mut(&shell.absolute(to)).map_err(about(to))?;
        (file.mode, file.uid, file.gid) = (model.mode, model.uid, model.gid);
        return Ok(Vec::new());
    }
    let (_, [from, to]) = options(words, "afp")? else { return Err(Failure::NotSimulated) };
    transfer(shell, from, to, true)
}

pub(super) fn mv(shell: &Shell, words: &[&str]) -> Printed {
    let (letters, [from, to]) = options(words, "fnT")? else { return Err(Failure::NotSimulated) };
    if letters.contains('n') && shell.machine.disk().get(&shell.absolute(to), false).is_ok() {
        return Ok(Vec::new());
    }
    transfer(shell, from, to, false)
}

/// Copies or moves one file to a new name. Folders, on either side, are not simulated.
fn transfer(shell: &Shell, from: &str, to: &str, copy: bool) -> Printed {
    let mut disk = shell.machine.disk();
    let source = disk.resolve(&shell.absolute(from), copy).map_err(about(from))?;
    let target = disk.resolve(&shell.absolute(to), copy).map_err(about(to))?;
    let file = disk.get(&source, false).map_err(about(from))?.clone();
    if file.kind == Kind::Directory || disk.get(&target, true).is_ok_and(|file| file.kind == Kind::Directory)
    {
        return Err(Failure::NotSimulated);
    }
    if copy {
        disk.check_room(file.size()).map_err(about(to))?;
    } else {
        disk.files.remove(&source);
    }
    disk.files.insert(target, file);
    Ok(Vec::new())
}

pub(super) fn rm(shell: &Shell, words: &[&str]) -> Printed {
    let (letters, paths) = options(words, "fr")?;
    each(shell, paths, |disk, path| {
        match disk.get(path, false) {
            Err(MISSING) if letters.contains('f') => return Ok(()),
            Ok(file) if file.kind == Kind::Directory && !letters.contains('r') => {
                return Err("Is a directory");
            }
            found => found?,
        };
        let key = disk.resolve(path, false)?;
        if key == "/" {
            return Err("it is dangerous to operate recursively on '/'");
        }
        let inside = format!("{key}/");
        disk.files.retain(|path, _| *path != key && !path.starts_with(&inside));
        Ok(())
    })
}

pub(super) fn chmod(shell: &Shell, words: &[&str]) -> Printed {
    let [mode, paths @ ..] = words else { return Err(Failure::NotSimulated) };
    let mode = u32::from_str_radix(mode, 8).map_err(|_| Failure::NotSimulated)? & 0o7777;
    each(shell, paths, |disk, path| disk.get_mut(path).map(|file| file.mode = mode))
}

pub(super) fn chown(shell: &Shell, words: &[&str]) -> Printed {
    let [owner, paths @ ..] = words else { return Err(Failure::NotSimulated) };
    let (uid, gid) = owner.split_once(':').ok_or(Failure::NotSimulated)?;
    let owner = (number(uid)?, number(gid)?);
    each(shell, paths, |disk, path| disk.get_mut(path).map(|file| (file.uid, file.gid) = owner))
}
