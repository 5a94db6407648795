//! The config files that are lists of sections, each described once for all five of its routes.

use super::config::Section;
use super::jobs::TRANSFER;
use super::upkeep::{KEEP, VERIFY};

const PLAIN: Section = Section {
    file: "",
    id: "name",
    noun: "",
    about: "",
    required: "",
    optional: &[],
    only_new: "",
    deletable: "",
    hidden: "",
    acl_path: "/",
    privileges: ("Sys.Audit", "Sys.Modify"),
};

const JOB: Section = Section { id: "id", acl_path: "", ..PLAIN };
const ENDPOINT: Section = Section {
    id: "name:short-id",
    noun: "endpoint",
    only_new: "origin",
    acl_path: "/system/notifications",
    ..PLAIN
};

pub(super) const SECTIONS: &[Section] = &[
    Section {
        file: "verify",
        noun: "verification",
        about: "verify job",
        required: "store",
        optional: &[VERIFY, "comment schedule"],
        deletable: "ignore-verified|comment|schedule|outdated-after|ns|max-depth|read-threads|verify-threads",
        ..JOB
    },
    Section {
        file: "prune",
        noun: "prune",
        about: "prune job",
        required: "store schedule",
        optional: &[KEEP, "comment disable ns max-depth"],
        deletable: "comment|disable|ns|max-depth|keep-last|keep-hourly|keep-daily|keep-weekly|keep-monthly|keep-yearly",
        ..JOB
    },
    Section {
        file: "sync",
        noun: "sync",
        about: "sync job",
        required: "store remote-store",
        optional: &[
            TRANSFER,
            "comment schedule owner resync-corrupt run-on-mount unmount-on-done sync-direction=pull|push",
            "active-encryption-key:id associated-key[]:id",
        ],
        deletable: "remote|owner|comment|schedule|remove-vanished|group-filter|rate-in|burst-in|rate-out|burst-out|ns|\
            remote-ns|max-depth|transfer-last|encrypted-only|verified-only|run-on-mount|unmount-on-done|sync-direction|\
            worker-threads|active-encryption-key|associated-key",
        ..JOB
    },
    Section {
        file: "remote",
        noun: "remote",
        about: "remote",
        required: "host auth-id password:any-password",
        optional: &["comment fingerprint port use-node-proxy"],
        deletable: "comment|fingerprint|port|use-node-proxy",
        hidden: "password",
        acl_path: "/remote/{name}",
        privileges: ("Remote.Audit", "Remote.Modify"),
        ..PLAIN
    },
    Section {
        file: "s3",
        id: "id",
        noun: "s3-endpoint",
        about: "S3 endpoint",
        required: "endpoint access-key secret-key",
        optional: &[
            "port region fingerprint path-style put-rate-limit rate-in rate-out burst-in burst-out",
            "provider-quirks[]=skip-if-none-match-header|delete-objects-via-delete-object",
        ],
        deletable: "port|region|fingerprint|path-style|rate-in|burst-in|rate-out|burst-out|provider-quirks",
        hidden: "secret-key",
        acl_path: "/system/s3-endpoint/{id}",
        ..PLAIN
    },
    Section {
        file: "access/openid",
        id: "realm",
        noun: "openid",
        about: "OpenID realm",
        required: "issuer-url client-id",
        optional: &["client-key comment default autocreate scopes prompt acr-values audiences"],
        only_new: "username-claim",
        deletable: "client-key|comment|default|autocreate|scopes|prompt|acr-values|audiences",
        acl_path: "/access/domains",
        privileges: ("Sys.Audit", "Realm.Allocate"),
        ..PLAIN
    },
    Section {
        file: "metrics/influxdb-http",
        noun: "influxdb-http",
        about: "InfluxDB HTTP server",
        required: "url",
        optional: &["enable token bucket organization max-body-size verify-tls comment"],
        deletable: "enable|token|bucket|organization|max-body-size|verify-tls|comment",
        hidden: "token",
        ..PLAIN
    },
    Section {
        file: "metrics/influxdb-udp",
        noun: "influxdb-udp",
        about: "InfluxDB UDP server",
        required: "host",
        optional: &["enable mtu comment"],
        deletable: "enable|mtu|comment",
        ..PLAIN
    },
    Section {
        file: "notifications/endpoints/gotify",
        about: "Gotify target",
        required: "server token",
        optional: &["comment disable"],
        only_new: "origin filter",
        deletable: "comment|disable",
        hidden: "token",
        ..ENDPOINT
    },
    Section {
        file: "notifications/endpoints/smtp",
        about: "SMTP target",
        required: "server from-address",
        optional: &[
            "author comment disable mailto[] mailto-user[] mode=insecure|starttls|tls password port:tcp-port username",
        ],
        deletable: "author|comment|disable|mailto|mailto-user|password|port|username",
        hidden: "password",
        ..ENDPOINT
    },
    Section {
        file: "notifications/endpoints/webhook",
        about: "webhook target",
        required: "url method=post|put|get",
        optional: &["body comment disable header[] secret[]"],
        deletable: "comment|disable|header|body|secret",
        ..ENDPOINT
    },
];
