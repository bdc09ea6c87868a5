# shellcheck shell=bash
# Part of ./dev: throwaway clusters.
#
# A cluster is one directory with its data and its own copy of Postgres. Postgres finds extensions
# relative to its binary, so ours goes into that copy, and the system's is never written to.

# Postgres refuses to run as root.
as_postgres() {
    if ((EUID == 0)); then (cd / && setpriv --reuid postgres --regid postgres --clear-groups "$@"); else "$@"; fi
}

pg_ctl_in() {
    local cluster=$1
    shift
    as_postgres "$cluster/bin/pg_ctl" --pgdata "$cluster/data" "$@"
}

install_extension_in() {
    # install unlinks first, and a running backend may have the old library mapped.
    install -m644 --target-directory "$("$1/bin/pg_config" --pkglibdir)" "$EXTENSION"/lib/*
    install -m644 --target-directory "$("$1/bin/pg_config" --sharedir)/extension" "$EXTENSION"/extension/*
}

# The release's control file is left out, so that this version stays the default.
install_release_in() {
    install -m644 --target-directory "$("$1/bin/pg_config" --sharedir)/extension" "$RELEASE"/*.sql
}

copy_postgres_into() {
    if postgres_is_from_apt; then
        tar -C / -c "usr/lib/postgresql/$PG" "usr/share/postgresql/$PG" |
            tar -C "$1" -x --exclude 'bellpush*'
        ln -s "usr/lib/postgresql/$PG/bin" "$1/bin"
    else
        # Its paths are written into it as it is installed, so it cannot be copied.
        (umask 022 && conda_create "$1/conda" --offline "postgresql=$PG")
        ln -s conda/bin "$1/bin"
    fi
    [[ -z ${EXTENSION:-} ]] || install_extension_in "$1"
}

# Fills the empty directory $1. The other arguments are lines for postgresql.conf.
create_cluster() {
    local cluster=$1
    shift
    copy_postgres_into "$cluster"
    openssl rand -hex 12 >"$cluster/password"
    quietly openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=bellpush-dev \
        -addext subjectAltName=IP:127.0.0.1 -keyout "$cluster/server.key" -out "$cluster/server.crt"
    ((EUID != 0)) || chown postgres: "$cluster" "$cluster"/{password,server.key,server.crt}
    quietly as_postgres "$cluster/bin/initdb" --pgdata "$cluster/data" --no-sync \
        --username postgres --pwfile "$cluster/password" --auth scram-sha-256 --encoding UTF8 --locale C.UTF-8
    printf '%s\n' "listen_addresses = '127.0.0.1'" "unix_socket_directories = ''" "max_connections = 200" \
        "ssl = on" "ssl_cert_file = '$cluster/server.crt'" "ssl_key_file = '$cluster/server.key'" "$@" \
        >>"$cluster/data/postgresql.conf"
}

start_cluster() {
    local cluster=$1 port
    for port in $(shuf -i 20000-29999 -n 5); do
        if pg_ctl_in "$cluster" start --log "$cluster/log" --options "-p $port" &>/dev/null; then
            echo "postgres://postgres:$(<"$cluster/password")@127.0.0.1:$port/postgres" >"$cluster/url"
            return
        fi
    done
    tail "$cluster/log" >&2
    die "Postgres did not start"
}

remove_cluster() {
    [[ ! -f $1/data/postmaster.pid ]] || pg_ctl_in "$1" stop --mode immediate &>/dev/null || true
    rm -rf "$1"
}

# Not under the checkout or the cache, which the postgres user may be unable to enter.
new_cluster_directory() { mktemp -d /var/tmp/bellpush.XXXXXXXX; }

# Sets OWN_CLUSTER to a directory that lasts as long as this script.
make_own_directory() {
    OWN_CLUSTER=$(new_cluster_directory)
    trap 'remove_cluster "$OWN_CLUSTER"' EXIT
}

# The arguments are lines for postgresql.conf.
start_own_cluster() {
    make_own_directory
    create_cluster "$OWN_CLUSTER" "$@"
    start_cluster "$OWN_CLUSTER"
}

# A link to the cluster that `up` made for this checkout.
up_link() { echo "$CACHE/clusters/$(cksum <<<"$PWD" | cut -d' ' -f1)"; }
