#!/usr/bin/env bash
# run.sh FOLDER SECONDS TARGET...: builds the targets with coverage counters, and gives each to libFuzzer in turn.
# FOLDER keeps the seeds, the corpus, from which the next run goes on, and any input that failed.
set -euo pipefail

folder=$(realpath -m "$1")
seconds=$2
shift 2

# Naming the platform keeps these flags from build scripts, which have no libFuzzer to link with.
platform=$(rustc --print host-tuple)
flags=-Cpasses=sancov-module
for option in level=3 inline-8bit-counters pc-table trace-compares; do
    flags+=" -Cllvm-args=-sanitizer-coverage-$option"
done
RUSTFLAGS=$flags cargo build --profile fuzz --target "$platform" --target-dir "$folder/build" \
    --package dnnc-fuzz --features libfuzzer,libfuzzer-sys/link_libfuzzer

for target in "$@"; do
    mkdir -p "$folder"/{seeds,corpus,failures}/"$target"
    cd "$folder/failures/$target"
    # The splats of one text may take 4 GiB.
    DNNC_FUZZ_TARGET=$target DNNC_FUZZ_SEEDS=../../seeds/$target "$folder/build/$platform/fuzz/dnnc-fuzz" \
        -max_total_time="$seconds" -timeout=60 -rss_limit_mb=5120 -entropic_scale_per_exec_time=1 \
        -print_funcs=0 -print_final_stats=1 ../../{corpus,seeds}/"$target"
done
