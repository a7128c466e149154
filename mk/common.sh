# shellcheck shell=bash
# What the build scripts share: the cache, privileges, progress and apt's mirror.

PVFS_TOP=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
PVFS_CACHE=$(realpath -m "${PVFS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pvfs}")
export PVFS_TOP PVFS_CACHE

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    else
        command -v sudo >/dev/null || die "this step needs root or sudo: $1"
        sudo --preserve-env=http_proxy,https_proxy,no_proxy "$@"
    fi
}

# A cache key: the hash of standard input.
recipe_key() { sha256sum | cut -c1-12; }

# Holds a lock on cache entry $1 until the shell exits or calls unlock.
lock() {
    mkdir -p "$PVFS_CACHE"
    exec 9>"$1.lock"
    flock --nonblock 9 || { say "waiting for another build of $1" && flock 9; }
}

unlock() { exec 9>&-; }

# step TITLE COMMAND...: shows a sign of life, and the command's output only if it fails.
step() {
    local title=$1 log status=0
    shift
    say "$title"
    log=$(mktemp)
    "$@" </dev/null 2>&1 | tee "$log" | show_progress || status=$?
    [ "$status" = 0 ] || tail -n 60 "$log" >&2
    rm -f "$log"
    [ "$status" = 0 ] || die "failed: $title"
}

show_progress() {
    local line start=$SECONDS shown=$SECONDS
    while IFS= read -r line; do
        if ((SECONDS - shown >= 10)); then
            shown=$SECONDS
            printf '    %4d s  %.90s\n' $((SECONDS - start)) "$line" >&2
        fi
    done
}

missing_packages() {
    local name
    for name in "$@"; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null)" = installed ] ||
            echo "$name"
    done
}

install_packages() {
    local missing
    mapfile -t missing < <(missing_packages "$@")
    [ "${#missing[@]}" -gt 0 ] || return 0
    # One unreachable third-party source fails the update, yet need not fail the install.
    as_root apt-get -qq update >/dev/null 2>&1 || true
    step "installing ${#missing[@]} packages" as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y --no-install-recommends "${missing[@]}"
}

# Debian's main archive as this machine's apt knows it, or nothing on another distribution.
debian_mirror() {
    if [ -n "${PVFS_MIRROR:-}" ]; then
        echo "$PVFS_MIRROR"
        return
    fi
    # shellcheck disable=SC2016 # apt expands the format
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

# private_apt DIR SOURCE_LINE ARG...: apt-get with its own sources and state under DIR, run there.
# It checks Debian's signatures, needs no privileges and leaves the machine's apt alone.
private_apt() {
    local dir=$1 line=$2
    shift 2
    mkdir -p "$dir/lists/partial" "$dir/cache/archives/partial"
    echo "$line" >"$dir/sources.list"
    (cd "$dir" && apt-get -o Dir::Etc::SourceList="$dir/sources.list" \
        -o Dir::Etc::SourceParts=/dev/null -o Dir::State::Lists="$dir/lists" \
        -o Dir::Cache="$dir/cache" -o APT::Sandbox::User="$(id -un)" \
        -o Acquire::Retries=3 -o APT::Update::Error-Mode=any "$@")
}

# unpack_packages DIR SUITE PACKAGE...: their files, with no script run and no server started.
unpack_packages() {
    local dir=$1 line package
    line=$(source_line deb "$2")
    shift 2
    private_apt "$dir/.apt" "$line" update && private_apt "$dir/.apt" "$line" download "$@" || return
    for package in "$dir"/.apt/*.deb; do
        dpkg-deb --extract "$package" "$dir" || return
    done
    rm -rf "$dir/.apt"
}

# cache_entry NAME TITLE FUNCTION: sets `tree` to a folder of the cache, which the function has
# filled. The function's text is the key.
cache_entry() {
    tree=$PVFS_CACHE/$1-$(declare -f "$3" | recipe_key)
    lock "$tree"
    if [ ! -e "$tree/.built" ]; then
        rm -rf "$tree"
        step "$2" "$3" "$tree"
        touch "$tree/.built"
    fi
}

# source_line TYPE SUITE: a line for private_apt.
source_line() {
    local mirror
    mirror=$(debian_mirror)
    if [ -z "$mirror" ]; then
        as_root apt-get -qq update >/dev/null 2>&1 || true
        mirror=$(debian_mirror)
    fi
    [ -n "$mirror" ] || die "apt knows no Debian mirror: set PVFS_MIRROR to one"
    echo "$1 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main"
}
