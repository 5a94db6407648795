//! The prompts: jobs of several steps, each as a text for the model.

use rmcp::model::{GetPromptResult, Prompt, PromptMessage, Role};

/// Name, description and text.
const PROMPTS: [(&str, &str, &str); 3] = [
    (
        "morning_check",
        "What is wrong, and what failed overnight. Changes nothing.",
        include_str!("prompts/morning_check.md"),
    ),
    ("patch_night", "Drain, upgrade and reboot each node in turn.", include_str!("prompts/patch_night.md")),
    (
        "free_space",
        "Find what takes up space, and remove what the user picks.",
        include_str!("prompts/free_space.md"),
    ),
];

pub(super) fn list() -> Vec<Prompt> {
    PROMPTS.iter().map(|(name, description, _)| Prompt::new(*name, Some(*description), None)).collect()
}

/// `is_listed` tells whether the client has a tool, so that the model learns of a gap before it begins.
/// `note` follows the text.
pub(super) fn get(name: &str, is_listed: impl Fn(&str) -> bool, note: &str) -> Option<GetPromptResult> {
    let (_, description, text) = PROMPTS.iter().find(|(known, ..)| *known == name)?;
    let mut text = for_tools(text, &is_listed);
    let missing: Vec<_> =
        tools_in(&text).into_iter().filter(|tool| !is_listed(tool)).map(str::to_owned).collect();
    text += note;
    if !missing.is_empty() {
        text += &format!(
            "\nThis server does not offer {}: only its operator can change that (PROXMOX_TOOLSETS and the other \
             controls). Tell me so before you begin.\n",
            missing.join(", ")
        );
    }
    Some(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, text)]).with_description(*description))
}

/// Keeps the lines between `#if TOOL` and `#else` or `#end` only if the client has that tool, and those after `#else`
/// only if it does not.
fn for_tools(text: &str, is_listed: impl Fn(&str) -> bool) -> String {
    let mut kept = String::new();
    let mut is_wanted = true;
    for line in text.lines() {
        match line.split_once(' ').unwrap_or((line, "")) {
            ("#if", tool) => is_wanted = is_listed(tool),
            ("#else", _) => is_wanted = !is_wanted,
            ("#end", _) => is_wanted = true,
            _ if is_wanted => kept.extend([line, "\n"]),
            _ => {}
        }
    }
    kept
}

fn tools_in(text: &str) -> std::collections::BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("proxmox_"))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_prompt_names_the_tools_that_it_needs_and_the_client_lacks() {
        let prompt = super::get(
            "patch_night",
            |tool| !["proxmox_health", "proxmox_update_guests"].contains(&tool),
            "",
        );
        assert!(serde_json::json!(prompt).to_string().contains("does not offer proxmox_health:"));
    }

    #[test]
    fn every_tool_that_a_prompt_names_exists() {
        for name in super::PROMPTS.iter().flat_map(|(.., text)| super::tools_in(text)) {
            assert!(crate::tools::ALL.iter().any(|tool| tool.name == name), "{name}");
        }
    }
}
