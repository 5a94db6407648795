{
  description = "NOT nixpkgs: just enough of its shape to build the flake with the host's cargo";

  outputs =
    _:
    let
      # ../check writes this: the variables PATH, CARGO_HOME and CARGO_TARGET_DIR.
      host = builtins.fromJSON (builtins.readFile ./host.json);

      lib = {
        inherit (builtins) mapAttrs;
        genAttrs =
          names: f:
          builtins.listToAttrs (
            map (name: {
              inherit name;
              value = f name;
            }) names
          );
        importTOML = file: builtins.fromTOML (builtins.readFile file);
        addMetaAttrs = meta: package: package.overrideAttrs (old: { meta = old.meta // meta; });
        getExe = package: "${package}/bin/${package.meta.mainProgram}";
        licenses.mit = "MIT";
        mapAttrsToList = f: set: builtins.attrValues (builtins.mapAttrs f set);
        hasPrefix = prefix: text: builtins.substring 0 (builtins.stringLength prefix) text == prefix;
        optionalString = condition: text: if condition then text else "";

        # For ../outputs.nix, which reads only an option's default.
        mkOption = option: option;
        mkEnableOption = _: { default = false; };
        mkIf = condition: config: if condition then config else { };
      };

      # No `...` below: an argument that this stand-in does not know is an error, not silently ignored.
      buildRustPackage =
        system:
        {
          pname,
          version,
          src,
          cargoLock,
          buildType ? "release",
          cargoBuildFlags ? [ ],
          cargoTestFlags ? [ ],
          doCheck ? true,
          nativeBuildInputs ? [ ],
          nativeCheckInputs ? [ ],
          postInstall ? "",
          __darwinAllowLocalNetworking ? false,
          meta ? { },
        }@arguments:
        derivation {
          name = "${pname}-${version}";
          inherit
            system
            src
            buildType
            cargoBuildFlags
            cargoTestFlags
            doCheck
            nativeBuildInputs
            nativeCheckInputs
            postInstall
            __darwinAllowLocalNetworking
            ;
          inherit (cargoLock) lockFile;
          # As in the real nixpkgs, where another main program therefore means another build.
          NIX_MAIN_PROGRAM = meta.mainProgram or "";
          inherit (host) PATH CARGO_HOME CARGO_TARGET_DIR;
          builder = "/bin/sh";
          args = [
            "-eu"
            ./build.sh
          ];
        }
        // {
          inherit pname version meta;
          overrideAttrs = change: buildRustPackage system (arguments // change arguments);
        };

      runCommand =
        system: name:
        { meta }:
        script:
        derivation {
          inherit name system;
          inherit (host) PATH;
          builder = "/bin/sh";
          args = [
            "-euc"
            script
          ];
        }
        // {
          inherit meta;
        };

      mkShell =
        system:
        { packages }:
        derivation {
          name = "nix-shell";
          inherit system packages;
          builder = "/bin/sh";
        };

      # Packages that the flake only names.
      named = [
        "cacert"
        "cargo"
        "cargo-deny"
        "cargo-insta"
        "clippy"
        "installShellFiles"
        "python3"
        "rust-analyzer"
        "rustc"
        "rustfmt"
      ];
    in
    {
      inherit lib;
      legacyPackages = lib.genAttrs [ "x86_64-linux" "aarch64-linux" "aarch64-darwin" ] (
        system:
        lib.genAttrs named (name: name)
        // {
          formats.toml = _: { generate = name: value: builtins.toFile name (builtins.toJSON value); };
          stdenv.hostPlatform = { inherit system; };
          mkShell = mkShell system;
          runCommand = runCommand system;
          rustPlatform.buildRustPackage = buildRustPackage system;
        }
      );
    };
}
