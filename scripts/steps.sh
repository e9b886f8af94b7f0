# For other scripts to source.

# Runs a command, and says how long it took.
step() {
    set -- "$(date +%s)" "$@"
    (shift && "$@") || return
    printf '== %s s: %s\n' "$(($(date +%s) - $1))" "$(shift && echo "$*")"
}
