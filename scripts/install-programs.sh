#!/usr/bin/env bash
# Copies the programs that have been built under a prefix, with their shell completions, or removes them again.
set -euo pipefail

if [[ $# != 3 || ($1 != install && $1 != uninstall) ]]; then
    echo "usage: $0 install|uninstall BUILT PREFIX" >&2
    exit 2
fi
action=$1 built=$2 prefix=$3

# Replaces a file, whole or not at all, by what a command prints.
place() {
    local mode=$1 file=$prefix/$2
    shift 2
    if [[ $action == uninstall ]]; then
        rm -f "$file"
        return
    fi
    mkdir -p "${file%/*}"
    if ! { "$@" >"$file.new" && chmod "$mode" "$file.new" && mv -f "$file.new" "$file"; }; then
        rm -f "$file.new"
        exit 1
    fi
    echo "installed $file"
}

for program in dnnc dnn-opt dnn-run dnn-mlir; do
    # Only a build with MLIR has dnn-mlir.
    [[ $action == install && $program == dnn-mlir && ! -e $built/$program ]] && continue
    place 755 "bin/$program" cat "$built/$program"
done

for command in "dnnc completions" "dnn-opt --completions"; do
    read -r program word <<<"$command"
    place 644 "share/bash-completion/completions/$program" "$built/$program" "$word" bash
    place 644 "share/zsh/site-functions/_$program" "$built/$program" "$word" zsh
    place 644 "share/fish/vendor_completions.d/$program.fish" "$built/$program" "$word" fish
done
