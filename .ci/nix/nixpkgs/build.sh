# The stand-in's builder. It always uses cargo's dev profile, so that the host's compiled dependencies serve.
# Nix sets the variables, and the lists among them are meant to split into words.
# shellcheck shell=sh disable=SC2154,SC2086

installShellCompletion() {
  case $1 in
  *.bash) install -D -m 644 "$1" "$out/share/bash-completion/completions/$1" ;;
  *.fish) install -D -m 644 "$1" "$out/share/fish/vendor_completions.d/$1" ;;
  *.zsh) install -D -m 644 "$1" "$out/share/zsh/site-functions/_${1%.zsh}" ;;
  *) return 1 ;;
  esac
}

# Usage: run_tests TARGET FILTER
# Cargo is content with a filter that matches nothing.
run_tests() {
  cargo test --frozen $cargoTestFlags --test "$1" -- "$2" | tee results
  grep -q '^test result: ok\. [1-9]' results
}

cp -R "$src" source
chmod -R u+w source
cd source || exit
cmp Cargo.lock "$lockFile"

# Programs left by an earlier build must not pass for this one's.
mkdir -p "$CARGO_TARGET_DIR/debug" "$out/bin"
find "$CARGO_TARGET_DIR/debug" -maxdepth 1 -type f -executable -delete
cargo build --frozen $cargoBuildFlags
find "$CARGO_TARGET_DIR/debug" -maxdepth 1 -type f -executable -exec cp {} "$out/bin" \;
# The whole suite runs outside Nix. These two need what a sandbox could lack: the scenario files, loopback and the
# server's binary.
if [ -n "$doCheck" ]; then
  run_tests scenarios snapshots/
  run_tests proof stdio::the_demo_needs_no_configuration
fi
eval "$postInstall"
