# The HTTP service on NixOS. `packages` are the flake's own, whose Rust is known to be new enough.
packages:
{
  config,
  lib,
  pkgs,
  ...
}:
let
  cfg = config.services.proxmox-mcp;
  toml = pkgs.formats.toml { };

  # The Debian package's unit is the one place that says how the service is confined.
  unit = builtins.readFile ../packaging/debian/proxmox-mcp.service;
  serviceSection = builtins.head (builtins.match ".*\n[[]Service]\n([^[]*).*" unit);
  lines = builtins.filter builtins.isString (builtins.split "\n" serviceSection);
  pairs = builtins.filter builtins.isList (map (builtins.match "([A-Za-z]+)=(.*)") lines);
  sharedSettings = builtins.zipAttrsWith (
    _: values: if builtins.length values == 1 then builtins.head values else values
  ) (map (pair: { ${builtins.head pair} = builtins.elemAt pair 1; }) pairs);

  # Every key of the config file, whichever section it is in.
  entriesOf =
    prefix: table:
    builtins.concatLists (
      lib.mapAttrsToList (
        key: value:
        if builtins.isAttrs value && !(value ? outPath) then
          entriesOf "${prefix}.${key}" value
        else
          [
            {
              inherit key value;
              option = "${prefix}.${key}";
            }
          ]
      ) table
    );
  entries = entriesOf "services.proxmox-mcp.settings" cfg.settings;
  withKey = pattern: builtins.filter (entry: builtins.match pattern entry.key != null) entries;

  inlineSecrets = map (entry: {
    assertion = false;
    message = "${entry.option} would put the secret in the Nix store, which every user can read. Set token_secret_file to a name in services.proxmox-mcp.credentials.";
  }) (withKey "(pbs_)?token_secret");

  secretFiles = map (entry: {
    assertion = builtins.isString entry.value && builtins.elem entry.value (builtins.attrNames cfg.credentials);
    message = "${entry.option} must be a name in services.proxmox-mcp.credentials.";
  }) (withKey "(pbs_)?token_secret_file|http_key_file|.*ssh_key");

  credentialPaths = lib.mapAttrsToList (name: path: {
    assertion = lib.hasPrefix "/" path && !lib.hasPrefix "${builtins.storeDir}/" path;
    message = "services.proxmox-mcp.credentials.${name} must be an absolute path outside the Nix store, which every user can read.";
  }) cfg.credentials;

  clients = {
    assertion = cfg.settings.client or { } != { };
    message = "services.proxmox-mcp.settings.client is empty. `proxmoxctl client-key NAME` makes a key and its key_sha256.";
  };

  # The server would refuse this too, but only when the new system starts it.
  encryption = {
    assertion =
      builtins.match "(127[.][0-9.]+|[[]::1]|localhost):[0-9]+" cfg.address != null
      || cfg.behindProxy
      || cfg.settings ? http_cert_file;
    message = "services.proxmox-mcp.address is not on loopback, so keys would cross the network in the clear. Set settings.http_cert_file and settings.http_key_file, or behindProxy if a reverse proxy adds TLS.";
  };
in
{
  # A module that is a function has no name of its own, and so could be imported only once.
  key = "proxmox-mcp#nixosModules.default";

  options.services.proxmox-mcp = {
    enable = lib.mkEnableOption "the MCP server for Proxmox VE, over HTTP";

    package = lib.mkOption {
      type = lib.types.package;
      inherit (packages.${pkgs.stdenv.hostPlatform.system}) default;
      defaultText = lib.literalExpression "proxmox-mcp.packages.\${system}.default";
      description = "The package that provides proxmox-mcp and proxmoxctl.";
    };

    address = lib.mkOption {
      type = lib.types.str;
      default = "127.0.0.1:8765";
      description = "Where to listen. Off loopback it needs `http_cert_file` and `http_key_file`, or `behindProxy`.";
    };

    behindProxy = lib.mkOption {
      type = lib.types.bool;
      default = false;
      description = "Whether to allow plain HTTP off loopback, because a reverse proxy adds TLS.";
    };

    settings = lib.mkOption {
      inherit (toml) type;
      default = { };
      description = "The config file. It goes into the Nix store, so it names each secret by its name in `credentials`.";
    };

    credentials = lib.mkOption {
      # Not `path`: Nix would copy the file into the store.
      type = lib.types.attrsOf lib.types.str;
      default = { };
      example.lab-token = "/run/secrets/proxmox-lab-token";
      description = "Files that systemd reads as root and hands to the service, by name.";
    };
  };

  config = lib.mkIf cfg.enable {
    assertions = inlineSecrets ++ secretFiles ++ credentialPaths ++ [
      clients
      encryption
    ];

    # For `proxmoxctl approve`.
    environment.systemPackages = [ cfg.package ];

    systemd.services.proxmox-mcp = {
      description = "MCP server for Proxmox VE";
      wantedBy = [ "multi-user.target" ];
      wants = [ "network-online.target" ];
      after = [ "network-online.target" ];
      serviceConfig = sharedSettings // {
        ExecStart =
          "${lib.getExe cfg.package} --config %d/config.toml --http ${cfg.address}"
          + lib.optionalString cfg.behindProxy " --http-behind-proxy";
        Environment = [ "PROXMOX_STATE_DIR=%S/proxmox-mcp" ];
        # The config file is a credential too, because its relative paths are taken from its own folder.
        LoadCredential = lib.mapAttrsToList (name: path: "${name}:${path}") (
          cfg.credentials // { "config.toml" = toml.generate "proxmox-mcp.toml" ({ format = 1; } // cfg.settings); }
        );
      };
    };
  };
}
