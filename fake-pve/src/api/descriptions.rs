//! A few words on each route, for `apidoc.js`. They are ours: Proxmox's own texts are not shipped.

use super::Route;

/// Says what the route does. `has_entries` is whether a path with an id lies directly below it.
pub(super) fn describe(route: &Route, has_entries: bool) -> String {
    let guest = if route.path.contains("/lxc") { "container" } else { "VM" };
    let path = route.path.replace("/nodes/{node}", "N").replace("/cluster", "C");
    let path = path.replace("N/qemu/{vmid}", "G").replace("N/lxc/{vmid}", "G").replace("N/lxc", "N/qemu");
    let sentence =
        look_up(ACTIONS, &format!("{} {path}", route.method)).map(String::from).unwrap_or_else(|| {
            let verb = match route.method {
                "GET" if has_entries => "List every",
                "GET" => "Read the",
                "POST" => "Add a new",
                "PUT" => "Change the",
                _ => "Remove the",
            };
            format!("{verb} {}", noun(&path))
        });
    format!("{}.", sentence.replace("GUEST", guest))
}

/// An entry is called what its list is. A path that is not known here is called by its last word.
fn noun(path: &str) -> String {
    if let Some((level, part)) = path.split_once("/firewall/") {
        let owner = look_up(FIREWALL_OWNERS, level).unwrap_or(level);
        return format!("{} of {owner}", noun(&format!("firewall/{part}")));
    }
    let (parent, last) = path.rsplit_once('/').unwrap_or(("", path));
    match look_up(NOUNS, path) {
        Some(noun) => noun.into(),
        None if last.starts_with('{') => noun(parent),
        None => last.replace(['-', '_'], " "),
    }
}

fn look_up(table: &'static str, key: &str) -> Option<&'static str> {
    table.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(": "))
}

// In these tables `C` is the cluster, `N` a node and `G` a guest of either kind.

const FIREWALL_OWNERS: &str = "
    C: the datacenter
    N: a node
    G: a GUEST
    C/sdn/vnets/{vnet}: a VNet
";

const NOUNS: &str = "
    /access/acl: permission entries of the access control list (ACL)
    /access/domains: authentication realm, such as LDAP, Active Directory or OpenID
    /access/groups: user group
    /access/permissions: effective privileges of a user or token
    /access/roles: role with its privileges
    /access/tfa: second factor (TFA) of all users
    /access/tfa/{userid}: second factor (TFA) of a user
    /access/users: user account
    /access/users/{userid}/token: API token of a user
    /nodes: node of the cluster
    /pools: resource pool
    /storage: storage definition
    /version: version of Proxmox VE
    C/acme/plugins: ACME challenge plugin for certificates
    C/backup: scheduled backup job
    C/backup-info/not-backed-up: guests that no backup job covers
    C/backup/{id}/included_volumes: disks that a backup job includes
    C/ceph/flags: Ceph OSD flag, such as noout
    C/ceph/metadata: hosts and versions of Ceph's daemons
    C/ceph/status: health and status of Ceph
    C/config/nodes: members of the cluster, with their votes
    C/config/qdevice: status of the external quorum device
    C/ha/groups: high availability (HA) group
    C/ha/resources: high availability (HA) resource with its state
    C/ha/rules: high availability (HA) affinity rule
    C/ha/status/current: status of high availability (HA)
    C/jobs/realm-sync: job that syncs a realm's users
    C/log: log of the cluster
    C/mapping/dir: directory mapping
    C/mapping/pci: PCI device mapping for passthrough
    C/mapping/usb: USB device mapping for passthrough
    C/metrics/server: external metric server, such as InfluxDB or Graphite
    C/nextid: next free guest id
    C/notifications/endpoints/gotify: Gotify notification target
    C/notifications/endpoints/sendmail: sendmail notification target for email
    C/notifications/endpoints/smtp: SMTP notification target for email
    C/notifications/endpoints/webhook: webhook notification target
    C/notifications/matchers: notification matcher
    C/notifications/targets: notification targets of all types
    C/options: datacenter options
    C/replication: storage replication job
    C/resources: guests, nodes and storages of the cluster
    C/sdn/controllers: SDN routing controller
    C/sdn/dns: SDN DNS server
    C/sdn/ipams: SDN IP address management (IPAM) backend
    C/sdn/vnets: SDN virtual network (VNet)
    C/sdn/vnets/{vnet}/subnets: subnet of a VNet
    C/sdn/zones: SDN zone
    C/status: members and quorum of the cluster
    C/tasks: recent tasks of the cluster
    firewall/aliases: firewall alias
    firewall/groups: firewall security group
    firewall/groups/{group}: rule in a firewall security group
    firewall/ipset: firewall IP set
    firewall/ipset/{name}: address in a firewall IP set
    firewall/macros: firewall macros
    firewall/options: firewall options and policies
    firewall/refs: firewall aliases and IP sets
    firewall/rules: firewall rule
    G/agent/exec-status: result of a command that a GUEST's agent ran
    G/agent/get-fsinfo: file systems of a GUEST, with their free space
    G/agent/get-osinfo: operating system of a GUEST, from its agent
    G/agent/info: version and commands of a GUEST's agent
    G/agent/network-get-interfaces: IP addresses of a GUEST, from its agent
    G/cloudinit/dump: cloud-init data of a GUEST
    G/config: configuration of a GUEST
    G/interfaces: IP addresses of a GUEST
    G/pending: pending changes of a GUEST
    G/rrddata: usage history of a GUEST
    G/snapshot: snapshot of a GUEST
    G/snapshot/{snapname}/config: description and configuration of a GUEST's snapshot
    G/status/current: status of a GUEST
    N/aplinfo: container templates that can be downloaded
    N/apt/repositories: package repositories of a node
    N/apt/versions: versions of the Proxmox packages on a node
    N/apt/update: package updates that are available on a node
    N/ceph/cmd-safety: whether a Ceph daemon can safely be stopped
    N/ceph/mgr: Ceph managers
    N/ceph/mon: Ceph monitors
    N/ceph/osd: Ceph OSD, with whether it is up or down, in or out
    N/ceph/osd/{osdid}/metadata: details of a Ceph OSD
    N/ceph/pool: Ceph pools
    N/ceph/rules: Ceph CRUSH rules
    N/ceph/status: health and status of Ceph
    N/certificates/info: TLS certificates of a node
    N/config: notes and settings of a node
    N/disks/list: physical disks of a node, with their SMART health
    N/disks/lvmthin: LVM thin pools of a node
    N/disks/smart: SMART attributes of a disk, with its temperature
    N/disks/zfs: ZFS pool of a node, with its health
    N/dns: DNS servers and search domain of a node
    N/hardware/pci: PCI devices of a node, such as a GPU
    N/hosts: hosts file of a node
    N/journal: systemd journal of a node
    N/network: network interface of a node, such as a bridge, bond or VLAN
    N/qemu: GUEST on a node
    N/replication: replication job of a node, with its status
    N/replication/{id}/status: status of a replication job
    N/rrddata: usage history of a node
    N/sdn/zones: status of the SDN zones on a node
    N/services: system service of a node
    N/services/{service}/state: state of a node's system service
    N/status: CPU, memory and uptime of a node
    N/storage: storage of a node, with its free space
    N/storage/{storage}/content: volume on a storage: disk, backup, ISO image or template
    N/storage/{storage}/import-metadata: VM that an OVA appliance describes
    N/storage/{storage}/rrddata: usage history of a storage
    N/storage/{storage}/status: free space of a storage
    N/subscription: subscription of a node
    N/syslog: system log of a node
    N/tasks: task of a node
    N/tasks/{upid}/log: log of a task
    N/tasks/{upid}/status: status of a task
    N/time: time and time zone of a node
    N/version: version of Proxmox VE on a node
    N/vzdump/defaults: default options of a backup
";

const ACTIONS: &str = "
    POST /access/ticket: Log in with a password
    PUT /access/acl: Grant or revoke a role on a path (ACL permission)
    PUT /access/password: Change a user's password
    PUT /storage/{storage}: Change, enable or disable a storage
    DELETE C/firewall/groups/{group}: Remove a firewall security group
    DELETE C/firewall/ipset/{name}: Remove a firewall IP set of the datacenter
    POST C/ha/resources/{sid}/migrate: Ask high availability (HA) to migrate a guest
    POST C/ha/resources/{sid}/relocate: Ask high availability (HA) to stop a guest and start it on another node
    GET C/jobs/schedule-analyze: Show when a schedule runs next
    POST C/notifications/targets/{name}/test: Send a test notification
    PUT C/sdn: Apply the pending SDN changes
    POST C/sdn/lock: Lock the SDN configuration
    DELETE C/sdn/lock: Unlock the SDN configuration
    POST C/sdn/rollback: Discard the pending SDN changes
    DELETE G: Destroy a GUEST with its disks
    POST G/agent/exec: Run a command in a GUEST through its agent
    GET G/agent/file-read: Read a file in a GUEST through its agent
    POST G/agent/file-write: Write a file in a GUEST through its agent
    POST G/agent/fsfreeze-status: Check whether a GUEST's file systems are frozen
    POST G/agent/fsfreeze-thaw: Thaw a GUEST's frozen file systems
    POST G/agent/fstrim: Trim a GUEST's file systems, to give unused space back to the storage
    POST G/agent/ping: Check that a GUEST's agent answers
    POST G/clone: Clone a GUEST
    POST G/config: Change the configuration of a GUEST in a task
    DELETE G/firewall/ipset/{name}: Remove a firewall IP set of a GUEST
    GET G/feature: Check whether a GUEST's storages support snapshots, linked clones or copies
    GET G/migrate: Check whether a GUEST can be migrated
    POST G/migrate: Migrate a GUEST to another node
    POST G/move_disk: Move a GUEST's disk to another storage
    POST G/move_volume: Move a GUEST's volume to another storage
    PUT G/resize: Grow a GUEST's disk
    PUT G/sendkey: Press a key on a GUEST's keyboard
    POST G/snapshot/{snapname}/rollback: Roll a GUEST back to a snapshot
    POST G/status/reboot: Reboot a GUEST
    POST G/status/reset: Reset a GUEST
    POST G/status/resume: Resume a GUEST
    POST G/status/shutdown: Shut a GUEST down
    POST G/status/start: Start a GUEST
    POST G/status/stop: Stop a GUEST at once
    POST G/status/suspend: Suspend a GUEST
    POST G/template: Turn a GUEST into a template
    PUT G/unlink: Detach or erase a GUEST's disks
    POST N/aplinfo: Download a container template from the index
    POST N/apt/repositories: Enable or disable a package repository of a node
    PUT N/apt/repositories: Add one of Proxmox's package repositories to a node
    POST N/apt/update: Refresh a node's package index
    POST N/hosts: Replace the hosts file of a node
    POST N/migrateall: Migrate a node's guests
    PUT N/network: Apply a node's pending network changes
    DELETE N/network: Discard a node's pending network changes
    POST N/qemu: Create a GUEST, or restore one from a backup
    POST N/replication/{id}/schedule_now: Run a replication job now
    POST N/services/{service}/reload: Reload a system service of a node
    POST N/services/{service}/restart: Restart a system service of a node
    POST N/services/{service}/start: Start a system service of a node
    POST N/services/{service}/stop: Stop a system service of a node
    POST N/startall: Start a node's guests
    POST N/status: Reboot a node or shut it down
    POST N/stopall: Stop a node's guests
    POST N/storage/{storage}/content: Allocate a disk on a storage
    PUT N/storage/{storage}/content/{volume}: Change the notes or the protection of a backup
    POST N/storage/{storage}/download-url: Download an ISO image or template from a URL
    GET N/storage/{storage}/file-restore/download: Download one file out of a backup server's snapshot
    GET N/storage/{storage}/file-restore/list: List the files in a folder of a backup server's snapshot
    GET N/storage/{storage}/prunebackups: Show which backups a retention would prune
    DELETE N/storage/{storage}/prunebackups: Prune old backups by a retention
    POST N/storage/{storage}/upload: Upload an ISO image or template
    DELETE N/tasks/{upid}: Stop a running task
    POST N/wakeonlan: Wake a node by wake-on-LAN
    POST N/vzdump: Back up guests now
    GET N/vzdump/extractconfig: Read the configuration inside a backup
";
