# Installs what the steps of .ci/run need, on first use. Everything but Debian's packages goes under $cache.
# shellcheck shell=bash

cache=${PROXMOX_MCP_CI_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/proxmox-mcp-ci}
mkdir -p "$cache"

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Usage: need_debian PACKAGE...
need_debian() {
  local package
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] && continue
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
    return
  done
}

# Usage: need_conda_forge FOLDER PACKAGE=VERSION...
# Puts programs that Debian lacks on the PATH.
need_conda_forge() {
  local prefix=$cache/$1
  shift
  if [ "$(cat "$prefix/installed" 2>/dev/null)" != "$*" ]; then
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
    echo "$*" >"$prefix/installed"
  fi
  PATH=$prefix/bin:$PATH
}

need_linters() {
  need_conda_forge linters actionlint=1.7.12 cargo-deny=0.19.0 deadnix=1.3.1 shellcheck=0.11.0 statix=0.5.8
}

# Puts a Node.js on the PATH that runs TypeScript as it is, and links the pinned npm packages to where it looks for them.
need_node() {
  need_conda_forge node nodejs=26.10.0
  local folder=$cache/npm source=tests/clients/typescript
  if ! cmp -s "$source/package-lock.json" "$folder/installed"; then
    mkdir -p "$folder"
    cp "$source"/package{,-lock}.json "$folder"
    npm ci --prefix "$folder" --loglevel error --ignore-scripts --no-audit --no-fund
    cp "$source/package-lock.json" "$folder/installed"
  fi
  ln -sfT "$folder/node_modules" "$source/node_modules"
}

# Puts Debian's nginx on the PATH. It is only unpacked, since installing it would start a web server on port 80.
need_nginx() {
  local folder=$cache/nginx
  if ! "$folder/usr/sbin/nginx" -v 2>/dev/null; then
    rm -rf "$folder"
    mkdir -p "$folder"
    as_root apt-get update -qq
    (cd "$folder" && apt-get download -qq nginx)
    dpkg-deb --extract "$folder"/nginx_*.deb "$folder"
  fi
  PATH=$folder/usr/sbin:$PATH
}

# Puts a Python with the pinned clients and linters on the PATH.
need_python() {
  local venv=$cache/venv requirements=tests/clients/requirements.txt
  if ! cmp -s "$requirements" "$venv/installed"; then
    python3 -c 'import ensurepip' 2>/dev/null || need_debian python3 python3-venv
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --requirement "$requirements"
    cp "$requirements" "$venv/installed"
  fi
  PATH=$venv/bin:$PATH
}

# `need_python`, and Ansible's collection community.proxmox. PyPI has that only inside the package `ansible`,
# whose other 21,000 files stay packed.
need_ansible() {
  need_python
  local package=ansible==12.3.0 folder=$cache/ansible
  if [ "$(cat "$folder/installed" 2>/dev/null)" != "$package" ]; then
    need_debian unzip
    rm -rf "$folder"
    pip download --quiet --no-deps --dest "$folder" "$package"
    unzip -q "$folder"/*.whl 'ansible_collections/community/proxmox/*' -d "$folder"
    rm "$folder"/*.whl
    echo "$package" >"$folder/installed"
  fi
  export ANSIBLE_COLLECTIONS_PATH=$folder
}
