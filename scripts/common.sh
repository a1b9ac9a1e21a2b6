# shellcheck shell=bash
# Sourced by the other scripts, from the repository's root directory.

# scripts/install-test-tools puts its programs in these two directories.
PATH=$PWD/target/venv/bin:$PWD/target/bin:$PATH:/usr/sbin:/sbin

# Prints the arguments to standard error and exits with status 1.
exit_with_error() {
    echo "$*" >&2
    exit 1
}

require_rust() {
    command -v cargo >/dev/null || exit_with_error "cargo is not on PATH: install Rust with rustup."
}

run_as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Runs `apt-get update` at most once in a script.
update_package_lists() {
    [[ -v package_lists_updated ]] || run_as_root apt-get update
    package_lists_updated=1
}

is_package_installed() {
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

# Installs the Debian packages that the arguments name.
install_packages() {
    command -v apt-get >/dev/null ||
        exit_with_error "apt-get is not on PATH: install this system's equivalent of Debian's $*."
    update_package_lists
    run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"
}

# Installs build-essential unless the compiler that $1 names (cc or g++) is on PATH.
install_compiler() {
    command -v "$1" >/dev/null || install_packages build-essential
}
