{
  description = "An MCP server for Proxmox VE whose writes are gated";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-26.05";

  outputs =
    { self, nixpkgs }:
    let
      inherit (nixpkgs) lib;
      systems = [
        "x86_64-linux"
        "aarch64-linux"
        "aarch64-darwin"
      ];
      forEachSystem = f: lib.genAttrs systems (system: f nixpkgs.legacyPackages.${system});

      # Only these files and folders of the repository, so that an edit of any other starts no build.
      sourceOf =
        names:
        builtins.path {
          name = "source";
          path = ./.;
          filter = path: _type: dirOf path != toString ./. || builtins.elem (baseNameOf path) names;
        };

      workspace = {
        pname = "proxmox-mcp";
        inherit ((lib.importTOML ./Cargo.toml).workspace.package) version;
        cargoLock.lockFile = ./Cargo.lock;
      };

      # One build holds every program. The tests are a check of their own, so that `nix run` does not wait for them.
      programs =
        pkgs:
        pkgs.rustPlatform.buildRustPackage (
          workspace
          // {
            src = sourceOf [
              "Cargo.lock"
              "Cargo.toml"
              "fake-pve"
              "server"
              "tests" # Cargo reads every member of the workspace.
            ];
            cargoBuildFlags = [
              "--package=proxmox-mcp"
              "--package=fake-pve"
              "--bin=proxmox-mcp"
              "--bin=fake-pve"
            ];
            doCheck = false;
            nativeBuildInputs = [ pkgs.installShellFiles ];
            postInstall = ''
              for program in proxmoxctl proxops; do
                ln -s proxmox-mcp "$out/bin/$program"
                for shell in bash zsh fish; do
                  "$out/bin/$program" completions "$shell" >"$program.$shell"
                  installShellCompletion "$program.$shell"
                done
              done
            '';
            meta = {
              description = "An MCP server for Proxmox VE whose writes are gated";
              license = lib.licenses.mit;
              mainProgram = "proxmox-mcp";
            };
          }
        );
    in
    {
      packages = forEachSystem (
        pkgs:
        let
          default = programs pkgs;
          # A link, because `mainProgram` is part of a derivation, and changing it would build everything again.
          running =
            mainProgram: description:
            pkgs.runCommand mainProgram {
              meta = {
                inherit mainProgram description;
                inherit (default.meta) license;
              };
            } "ln -s ${default} $out";
        in
        {
          inherit default;
          proxmoxctl = running "proxmoxctl" "A read-only command line for Proxmox VE";
          fake-pve = running "fake-pve" "A stateful emulator of the Proxmox VE API";
        }
      );

      overlays.default = final: _prev: { proxmox-mcp = programs final; };

      nixosModules.default = import ./nix/module.nix self.packages;

      apps = lib.mapAttrs (
        _system:
        lib.mapAttrs (
          _name: package: {
            type = "app";
            program = lib.getExe package;
            meta = { inherit (package.meta) description; };
          }
        )
      ) self.packages;

      checks = forEachSystem (pkgs: {
        programs = programs pkgs;
        tests = pkgs.rustPlatform.buildRustPackage (
          workspace
          // {
            pname = "proxmox-mcp-tests";
            src = self; # The tests also check the manual.
            buildType = "debug";
            cargoBuildFlags = [ "--workspace" ];
            cargoTestFlags = [ "--workspace" ];
            nativeCheckInputs = [ pkgs.cacert ];
            __darwinAllowLocalNetworking = true;
          }
        );
      });

      devShells = forEachSystem (pkgs: {
        default = pkgs.mkShell {
          packages = [
            pkgs.cargo
            pkgs.cargo-deny
            pkgs.cargo-insta
            pkgs.clippy
            pkgs.python3
            pkgs.rust-analyzer
            pkgs.rustc
            pkgs.rustfmt
          ];
        };
      });
    };
}
