//! The keys of a config file, and where each may stand. A key is its variable's name, in lower case and without `PROXMOX_`.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    /// A control, which holds in any section.
    Anywhere,
    /// For all clusters, or for one.
    Clusters,
    /// It names a host or a login, so no cluster inherits it.
    OneCluster,
    Top,
    /// For all clients, or for one.
    Clients,
    Client,
    /// No key has it. A section of this scope takes the keys of [`CONNECTION`], and no other.
    BackupServer,
}

/// The keys that say how to reach an API.
pub(super) const CONNECTION: [&str; 7] =
    ["url", "token_id", "token_secret", "token_secret_file", "ca_file", "tls_fingerprint", "tls_insecure"];

const KEYS: [(Scope, &str); 6] = [
    (
        Scope::Anywhere,
        "enable_destructive read_only toolsets disable_tools protect approval approval_via approval_wait audit_log \
         max_result_chars max_wait health_ignore pbs_servers",
    ),
    (
        Scope::Clusters,
        "timeout exec_backend ssh_user ssh_key ssh_known_hosts ssh_global_known_hosts ssh_host_keys \
         ssh_max_output_bytes vm_ssh_user vm_ssh_key vm_ssh_jump",
    ),
    (
        Scope::OneCluster,
        "url token_id token_secret token_secret_file ca_file tls_fingerprint tls_insecure ssh_host ssh_port ssh_nodes",
    ),
    (
        Scope::Top,
        "log state_dir http_hosts http_cert_file http_key_file pbs_url pbs_token_id pbs_token_secret \
         pbs_token_secret_file pbs_ca_file pbs_tls_fingerprint pbs_tls_insecure",
    ),
    (Scope::Clients, "tool_list"),
    (Scope::Client, "key_sha256 clusters max_calls_in_flight max_writes_per_minute"),
];

pub(super) fn all() -> impl Iterator<Item = (&'static str, Scope)> {
    KEYS.into_iter().flat_map(|(scope, keys)| keys.split(' ').map(move |key| (key, scope)))
}

pub(super) fn scope_of(key: &str) -> Option<Scope> {
    let is_of_one_vm = key
        .strip_prefix("vm_")
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()) && rest.contains("_ssh_"));
    all()
        .find(|(known, _)| *known == key)
        .map(|(_, scope)| scope)
        .or(is_of_one_vm.then_some(Scope::OneCluster))
}

pub(super) fn is_path(key: &str) -> bool {
    ["_file", "ssh_key", "_known_hosts", "_dir", "audit_log"].iter().any(|end| key.ends_with(end))
}

pub(super) fn variable_of(key: &str) -> String {
    format!("PROXMOX_{}", key.to_ascii_uppercase())
}

pub(super) fn key_of(variable: &str) -> String {
    variable.trim_start_matches("PROXMOX_").to_ascii_lowercase()
}

pub(super) fn is_variable(name: &str) -> bool {
    let key = key_of(name);
    variable_of(&key) == name && scope_of(&key).is_some()
}
