# Evaluates the flake's overlay and NixOS module against the stand-in for nixpkgs. `./check` applies it.
# The result lists the expectations that do not hold.
{ flake, nixpkgs }:
let
  inherit (nixpkgs) lib;
  pkgs = nixpkgs.legacyPackages.x86_64-linux;
  package = flake.packages.x86_64-linux.default;

  # In place of the module system: the given values over the defaults, with no merging and no check of types.
  evaluate =
    given:
    let
      module = flake.nixosModules.default {
        inherit lib pkgs;
        config.services.proxmox-mcp = lib.mapAttrs (_: option: option.default) module.options.services.proxmox-mcp // given;
      };
    in
    module.config;

  working = {
    enable = true;
    credentials.lab-token = "/run/secrets/lab";
    settings = {
      cluster.lab.token_secret_file = "lab-token";
      client.agent.key_sha256 = "00";
    };
  };
  withSettings = settings: { settings = working.settings // settings; };
  serviceOf = change: (evaluate (working // change)).systemd.services.proxmox-mcp.serviceConfig;
  service = serviceOf { };
  refusalsOf = change: builtins.filter (item: !item.assertion) (evaluate (working // change)).assertions;
  # The one refusal is about this option.
  refuses =
    option: change:
    map (item: lib.hasPrefix "services.proxmox-mcp.${option} " item.message) (refusalsOf change) == [ true ];

  expectations = {
    "the overlay adds the flake's package" = (flake.overlays.default pkgs pkgs).proxmox-mcp.drvPath == package.drvPath;
    "the service is off by default" = evaluate { } == { };
    "working settings are accepted" = refusalsOf { } == [ ];
    "it listens on loopback" =
      service.ExecStart == "${package}/bin/proxmox-mcp --config %d/config.toml --http 127.0.0.1:8765";
    "address and behindProxy become flags" =
      (serviceOf {
        address = "[::]:80";
        behindProxy = true;
      }).ExecStart == "${package}/bin/proxmox-mcp --config %d/config.toml --http [::]:80 --http-behind-proxy";
    "the config file and the secret are credentials" =
      service.LoadCredential == [
        "config.toml:${(pkgs.formats.toml { }).generate "proxmox-mcp.toml" (working.settings // { format = 1; })}"
        "lab-token:/run/secrets/lab"
      ];
    "it is confined as the Debian unit is" =
      service.DynamicUser == "yes"
      && service.CapabilityBoundingSet == ""
      && builtins.length service.SystemCallFilter == 2
      && !(service ? WantedBy || service ? After);
    "a cluster's inline secret is refused" = refuses "settings.cluster.lab.token_secret" (withSettings {
      cluster.lab.token_secret = "secret";
    });
    "an inline secret at the top is refused" = refuses "settings.token_secret" (withSettings {
      token_secret = "secret";
    });
    "a key that Nix would copy is refused" = refuses "settings.ssh_key" (withSettings {
      ssh_key = ./outputs.nix;
    });
    "a key in the store is refused" = refuses "settings.http_key_file" (withSettings {
      http_key_file = builtins.toFile "key" "secret";
    });
    "a missing credential is refused" = refuses "settings.cluster.lab.token_secret_file" { credentials = { }; };
    "a credential in the store is refused" = refuses "credentials.lab-token" {
      credentials.lab-token = builtins.toFile "token" "secret";
    };
    "plain HTTP off loopback is refused" = refuses "address" { address = "0.0.0.0:8765"; };
    "loopback, a proxy and TLS are each accepted" =
      builtins.concatMap refusalsOf [
        { address = "[::1]:8765"; }
        {
          address = "0.0.0.0:8765";
          behindProxy = true;
        }
        (withSettings { http_cert_file = "/etc/tls.crt"; } // { address = "0.0.0.0:8765"; })
      ] == [ ];
    "the module has a key, by which NixOS imports it only once" =
      flake.nixosModules.default {
        inherit lib pkgs;
        config = { };
      } ? key;
    "a service without clients is refused" = refuses "settings.client" (withSettings {
      client = { };
    });
  };
in
builtins.filter (name: !expectations.${name}) (builtins.attrNames expectations)
