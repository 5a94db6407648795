//! The server's binary, over stdio, against real OpenSSH and real shells. `fake-pve` only says where the guests are.

mod commands;
mod files;
mod lab;
mod logins;
mod server;
mod services;
mod speed;
mod updates;
mod upgrades;
